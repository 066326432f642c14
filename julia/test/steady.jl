"Search for the fixed point of `cycle`, from empty. Returns the verdict, the amount, and the cycles that were run."
function settle(cycle)
    search, x = PySciML.Search{Float64}(1), [0.0]
    PySciML.begin_search!(search, x)
    for runs in Iterators.countfrom()
        x[1] = cycle(x[1])
        verdict = PySciML.continue_search!(search, x, [false], 1e-6, 1e-9)
        verdict == PySciML.AGAIN || return (; verdict, amount=x[1], runs)
    end
end

saturated(x) = x + 100 - 60 * x / (100 + x)

@testset "saturation is given up early" begin
    (; verdict, runs) = settle(saturated)
    @test verdict == PySciML.ENDLESS
    @test runs < PySciML.MAX_ROUNDS ÷ 2
end

@testset "a leak of $leak a cycle beside it is found" for leak in (1e-2, 1e-5, 1e-8, 1e-9)
    (; verdict, amount) = settle(x -> saturated(x) - leak * x)
    @test verdict == PySciML.SETTLED
    @test amount ≈ ((40 - 100leak) + sqrt((40 - 100leak)^2 + 40_000leak)) / 2leak rtol = 1e-5
end

@testset "so is a route that opens only after a million cycles" begin
    (; verdict, amount) = settle(x -> saturated(x) - max(x - 4e7, 0) / 1000)
    @test verdict == PySciML.SETTLED
    @test amount ≈ 4e7 + 40_000 rtol = 1e-5
end
