@testset "the step controller's root" begin
    points = 10.0 .^ (-20:0.37:20)
    @test all(x -> isapprox(PySciML.rough_root(x), x^(-3 / 32); rtol=0.07), points)
    @test all(x -> PySciML.rough_root(PySciML.Pack{8}(x))[5] == PySciML.rough_root(x), points)
end

"`x' = -x^2 + cos(t) + (2 + sin(t))^2`, whose solution is `2 + sin(t)`."
struct Forced <: PySciML.SymbolicModel{1} end
PySciML.rate_constants(::Forced) = 0
PySciML.rates(::Forced, q, x, clock) = (-x[1]^2 + cos(clock[1]) + (2 + sin(clock[1]))^2,)
PySciML.drift(::Forced, q, x, clock) = (-sin(clock[1]) + 2 * (2 + sin(clock[1])) * cos(clock[1]),)
PySciML.jacobian!(J, ::Forced, q, x, clock) = J[1] = -2x[1]

@testset "$method has order 5, and its error estimate order 4" for method in (Explicit(), Rosenbrock())
    segment = PySciML.Segment(Forced(), [0.0, 1.0, 0.3, 0.3], nothing)
    function errors(h)
        y, estimate, _ = PySciML.attempt!(method, [cos(0.3); zeros(8)], segment, (2 + sin(0.3),), 0.0, h, 1e-6, 1e-9)
        return abs.((y[1] - 2 - sin(0.3 + h), estimate[1]))
    end
    @test all(log2.(errors(0.02) ./ errors(0.01)) .> (5.7, 4.7))
end

regimen = [dose(0; interval=12, additional=3, steady=1), dose(1; rate=30), sample(2), sample(20), sample(45)]
saturable = [1.3, 20.0, 40.0, 0.4]

@testset "$method" for method in (Explicit(), Rosenbrock())
    run(T, p; options...) = solve(T, regimen, p; model=Saturable(), method, rtol=1e-10, atol=1e-12, options...)
    alone = run(Float64, saturable).predictions

    @testset "no lane or thread changes another" begin
        @test run(Float64, saturable; draws=101, threads=2).predictions == repeat(alone, 101)
    end

    @testset "derivatives" begin
        jacobian = run(Dual{4}, saturable; directions=4).jacobian
        for i in 1:4
            moved(h) = vec(run(Float64, saturable + h * (1:4 .== i)).predictions)
            @test jacobian[i, 1, :] ≈ (moved(1e-4) - moved(-1e-4)) / 2e-4 rtol = 1e-5
        end
    end

    @testset "solving in $T allocates nothing" for T in (Float64, Dual{4})
        stepper, counter = PySciML.worker(T, Saturable(), method), Threads.Atomic{Int}(0)
        allocated(stepper, batch, claim) = @allocated PySciML.work!(stepper, batch, claim)
        result = PySciML.with_subject(regimen, saturable, PySciML.width(T); draws=40) do batch
            bytes = map(1:2) do _
                counter[] = 0
                allocated(stepper, batch(), PySciML.Claim(counter, 1, 0, 0))
            end
            @test bytes[2] == 0
        end
        @test result.failure == PySciML.SOLVED
    end
end
