module PySciML
end
