function stepper_for(q::Vector{T}) where {T}
    stepper, on = Exact{T}(Dense()), (false, false, false)
    PySciML.configure!(stepper, q, on)
    PySciML.infuse!(stepper, (zero(T), zero(T), zero(T)), on)
    return stepper
end

augmented(K, production) = [K [production, 0, 0]; zeros(1, 4)]

matrices = [
    "distinct" => [-1.5 0 0; 1.5 -0.4 0.1; 0 0.3 -0.1],
    "equal" => [-0.5 0 0; 0.5 -0.5 0; 0 0.5 -0.5],
    "nearly equal" => [-0.5 0 0; 0.5 -0.5-1e-9 0; 0 0.5 -0.5+1e-13],
    "zero" => zeros(3, 3),
    "complex" => [-1.0 0 1; 1 -1 0; 0 1 -1],
    "growing" => [0.02 0 0; 1 -1 0; 0 1 0],
]

@testset "$name rates" for (name, K) in matrices
    x = (100.0, 3.0, 20.0)
    for production in (0, 7), span in (0.0, 1e-9, 0.01, 1.0, 7.3, 100.1)
        p, A = inputs(K; production), augmented(K, production)
        expected = (exp(A * span) * [x..., 1])[1:3]
        @test collect(PySciML.advance(stepper_for(p), x, span)) ≈ expected rtol = 1e-11

        # Direction 1 is K[2, 1], and direction 2 the span.
        q = [seeded(Dual{4}, p[i], Int(i == 2)) for i in eachindex(p)]
        result = collect(PySciML.advance(stepper_for(q), Dual{4}.(x), seeded(Dual{4}, span, 2)))
        E = [i == 2 && j == 1 for i in 1:4, j in 1:4]
        @test value.(result) ≈ expected rtol = 1e-11
        @test partial.(result, 1) ≈ (exp([A E; zero(A) A] * span)[1:4, 5:8] * [x..., 1])[1:3] rtol = 1e-10
        @test partial.(result, 2) ≈ (A * [expected; 1])[1:3] rtol = 1e-10 atol = 1e-10
    end
end

@testset "cycles in closed form" begin
    K = last(matrices[1])
    stepper, decay, given = stepper_for(inputs(K)), exp(K * 6), (100.0, 0.0, 0.0)
    cycle(x) = PySciML.advance(stepper, x .+ given, 6.0)
    trough, x = (I - decay) \ (decay * collect(given)), (1.0, 2.0, 3.0)
    @test collect(PySciML.fixed_point(stepper, cycle, x, 6.0)) ≈ trough rtol = 1e-11
    for count in (1, 2, 17, 1000)
        expected = trough + decay^count * (collect(x) - trough)
        @test collect(PySciML.repeat_cycle(stepper, cycle, x, 6.0, count)) ≈ expected rtol = 1e-11
    end
end
