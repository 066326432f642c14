"""
The solver core of pysciml: it walks dosing records and propagates compartment models, with
forward-mode derivatives. It needs only Julia's standard library.
"""
module PySciML

include("dual.jl")
include("functions.jl")
include("model.jl")
include("records.jl")
include("sparse.jl")
include("exact.jl")
include("train.jl")
include("driver.jl")
include("batch.jl")

end
