"""
The solver core of pysciml: it walks dosing records and solves compartment models, with forward-mode
derivatives. It needs only Julia's standard library. From Julia, start with [`simulate`](@ref).
"""
module PySciML

export Dose, Explicit, Rosenbrock, simulate

include("pack.jl")
include("dual.jl")
include("functions.jl")
include("elementary.jl")
include("model.jl")
include("records.jl")
include("jobs.jl")
include("sparse.jl")
include("train.jl")
include("exact.jl")
include("cycles.jl")
include("segment.jl")
include("errors.jl")
include("tape.jl")
include("driver.jl")
include("steady.jl")
include("playback.jl")
include("tableaus.jl")
include("methods.jl")
include("lanes.jl")
include("batch.jl")
include("standalone.jl")
include("extensions.jl")
include("precompile.jl")

end
