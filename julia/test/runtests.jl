using LinearAlgebra
using PySciML
using PySciML: Dual, Exact, LinearModel, seeded, value
using Test

include("support.jl")

@testset "PySciML" begin
    @testset "dual numbers" include("dual.jl")
    @testset "exact stepper" include("exact.jl")
    @testset "driver" include("driver.jl")
    @testset "lanes" include("lanes.jl")
    @testset "steady state" include("steady.jl")
    @testset "simulate" include("standalone.jl")
end
