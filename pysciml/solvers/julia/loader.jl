# Loads kernel packages from pysciml's cache. Python enters through `load_pointer()` alone, since a C function
# may be called from any thread.
module PySciMLLoader

# The search paths are put back afterwards, because the Julia session may be the user's own.
function enter(cache::String)
    pushfirst!(LOAD_PATH, joinpath(cache, "packages"), "@stdlib")
    pushfirst!(DEPOT_PATH, cache)
end

function leave()
    popfirst!(LOAD_PATH)
    popfirst!(LOAD_PATH)
    popfirst!(DEPOT_PATH)
end

function entry_point(cache::String, name::String)
    enter(cache)
    try
        kernel = Base.require(Base.PkgId(name))
        return Base.invokelatest(Base.invokelatest(getglobal, kernel, :entry_point))::Ptr{Cvoid}
    finally
        leave()
    end
end

# Holds the last failure's text while Python reads it.
const failure = Ref("")

function report(error, message::Ptr{Ptr{UInt8}})
    failure[] = sprint(showerror, error)
    unsafe_store!(message, pointer(failure[]))
end

function load(cache::Ptr{UInt8}, name::Ptr{UInt8}, message::Ptr{Ptr{UInt8}})::Ptr{Cvoid}
    try
        return entry_point(unsafe_string(cache), unsafe_string(name))
    catch error
        Base.invokelatest(report, error, message)
        return C_NULL
    end
end

load_pointer() = @cfunction(load, Ptr{Cvoid}, (Ptr{UInt8}, Ptr{UInt8}, Ptr{Ptr{UInt8}}))

end

PySciMLLoader.load_pointer()
