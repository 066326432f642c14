# OrdinaryDiffEq's algorithms from Julia alone. test_sciml.py runs this.
using ForwardDiff, OrdinaryDiffEqRosenbrock, PySciML, StaticArrays, Test

@testset "a chain of $n compartments" for n in (1, 8)
    function chain!(du, u, p, t)
        du .= -p[1] .* u
        du[2:end] .+= p[1] .* u[1:(end - 1)]
    end
    k, times = 0.7, [0.0, 1.0, 12.0, 15.0]
    last_amount(k, t) = sum(100 * (k * (t - given))^(n - 1) / factorial(n - 1) * exp(-k * (t - given)) for given in 0:12:t)
    doses = [Dose(0, 100; interval=12, additional=1)]
    result = simulate(chain!, zeros(n), [k], doses, times; method=Rodas5P(), rtol=1e-8, derivatives=true)
    @test result.amounts[n, :] ≈ last_amount.(k, times) rtol = 1e-7
    @test result.derivatives[n, :, 1] ≈ [ForwardDiff.derivative(k -> last_amount(k, t), k) for t in times] rtol = 1e-6
end

@testset "with derivatives, the solver cannot tell one model from another of its size" begin
    flow(f!) = Base.get_extension(PySciML, :PySciMLDiffEqExt).flow_of(
        PySciML.Segment{PySciML.Dual{4}}(PySciML.PlainModel(f!, 0, (false,))),
        PySciML.Batch(subjects=0, draws=0, directions=0),
    )
    @test typeof(flow((du, u, p, t) -> du .= -u)) == typeof(flow((du, u, p, t) -> du .= -u .^ 2))
end

@testset "failures are named" begin
    explode!(du, u, p, t) = (du[1] = u[1]^2 + sqrt(p[1]))
    @test_throws "STEP_LIMIT" simulate(explode!, [1.0], [0.0], Dose[], [2.0]; method=Rodas5P())
    @test_throws "DomainError" simulate(explode!, [1.0], [-1.0], Dose[], [2.0]; method=Rodas5P())
    @test_throws "is not a method" simulate(explode!, [1.0], [0.0], Dose[], [2.0]; method=:Rodas5P)
end
