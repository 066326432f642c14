# The steady state of a nonlinear system: the fixed point of one dosing cycle.
#
# Each round runs the cycle from a guess, and again from beside it for the cycle's Jacobian. The guess then
# leaps over many cycles of the linearised map. The leaps lengthen from round to round, so they follow the
# real approach to steady state, which Newton's method would leave for a negative root.

const MAX_ROUNDS = 40
const LONGEST_LEAP = 2^30

mutable struct Search{T}
    const guess::Vector{T}
    const image::Vector{T}  # the guess, one cycle later
    const leap::Vector{T}
    const more::Vector{T}
    const jacobian::Matrix{Float64}
    const power::Matrix{Float64}
    const product::Matrix{Float64}
    const piling::Vector{Float64}  # what a cycle added to each amount that a very long leap then doubled, or Inf
    probe::Int              # the state that the running cycle started beside the guess in, or 0
    shift::Float64
    round::Int
end

function Search{T}(n::Int) where {T}
    vectors, matrices = ntuple(_ -> zeros(T, n), Val(4)), ntuple(_ -> zeros(n, n), Val(3))
    return Search(vectors..., matrices..., zeros(n), 0, 0.0, 0)
end

function begin_search!(search::Search, x)
    copyto!(search.guess, x)
    fill!(search.jacobian, 0.0)
    fill!(search.piling, Inf)
    search.probe = search.round = 0
    return nothing
end

@enum Verdict AGAIN SETTLED ENDLESS

"Take in the amounts `x` at the end of a cycle, and replace them with the next cycle's start or the answer."
@noinline function continue_search!(search::Search{T}, x, sinks, rtol, atol) where {T}
    (; guess, image) = search
    for i in eachindex(x)
        sinks[i] && (x[i] = zero(T))
        search.probe == 0 ? (image[i] = x[i]) : (search.jacobian[i, search.probe] = value(x[i] - image[i]) / search.shift)
    end
    was_probe = search.probe > 0
    search.probe = something(findnext(!, sinks, search.probe + 1), 0)
    # The Jacobian of the round before is good enough to see that the search is over.
    if search.probe == 0 || (!was_probe && search.round > 0)
        has_settled!(search, rtol, atol) && (land!(x, search); return SETTLED)
    end
    # Half a billion cycles have not slowed this amount by a hundredth, so the rounds left cannot stop it.
    !was_probe && any(i -> value(image[i] - guess[i]) > 0.99 * search.piling[i], eachindex(x)) && return ENDLESS
    if search.probe == 0
        (search.round += 1) > MAX_ROUNDS && return ENDLESS
        cycles = leap!(search, min(4 * 8.0^search.round, LONGEST_LEAP), atol, true)
        for i in eachindex(x)
            gain = value(image[i] - guess[i])
            doubled = gain > 0 && value(search.leap[i]) > abs(value(guess[i])) + 1e3 * atol
            search.piling[i] = doubled && cycles >= LONGEST_LEAP ÷ 2 ? gain : Inf
        end
        land!(guess, search)
    end
    copyto!(x, guess)
    if search.probe > 0
        search.shift = 1e-4 * max(abs(value(guess[search.probe])), abs(value(image[search.probe]))) + 1e3 * atol
        x[search.probe] += search.shift
    end
    return AGAIN
end

function has_settled!(search::Search, rtol, atol)
    # Where a step is only just accepted the cycle has a small jump, and there may be no exact fixed point.
    slack = search.round > MAX_ROUNDS ÷ 2 ? 100 : 1
    could_settle(search, slack * rtol, slack * atol) || return false
    leap!(search, LONGEST_LEAP, atol, false)
    return all(eachindex(search.guess)) do i
        part, whole = search.leap[i], search.guess[i]
        abs(value(part)) <= slack * (atol + rtol * abs(value(whole))) &&
            magnitude(part) <= 10slack * (atol + rtol * magnitude(whole))
    end
end

"A cycle adds `(I - J)` times the way still to go. So a large gain shows a long way, without the cost of a leap."
function could_settle((; guess, image, jacobian)::Search, rtol, atol)
    allowed(j) = atol + rtol * abs(value(guess[j]))
    return all(eachindex(guess)) do i
        most = 1e-6 * allowed(i)
        for j in eachindex(guess)
            most += abs((i == j) - jacobian[i, j]) * allowed(j)
        end
        !(abs(value(image[i] - guess[i])) > 2most)
    end
end

"""
Sum the changes over `cycles` linearised cycles, by doubling, and return how many it did. A `wary` leap stops where
they mislead.
"""
function leap!(search::Search{T}, cycles, atol, wary::Bool) where {T}
    (; guess, image, leap, more, power, product) = search
    states = eachindex(guess)
    for i in states
        leap[i] = image[i] - guess[i]
    end
    copyto!(power, search.jacobian)
    done = 1
    @inbounds while done < cycles && any(entry -> !(abs(entry) < 1e-30), power)
        for i in states
            more[i] = zero(T)
            for j in states
                vanishes(leap[j]) || iszero(power[i, j]) || (more[i] += power[i, j] * leap[j])
            end
        end
        wary && for i in states
            turns_negative = value(image[i]) >= 0 && value(guess[i] + leap[i] + more[i]) < -1e3 * atol
            (turns_negative || (abs(power[i, i]) > 4 && !vanishes(leap[i])) || !isfinite(more[i])) && return done
        end
        for i in states
            leap[i] += more[i]
        end
        for j in states, i in states
            total = 0.0
            for k in states
                iszero(power[i, k]) || iszero(power[k, j]) || (total += power[i, k] * power[k, j])
            end
            product[i, j] = total
        end
        power, product = product, power
        done *= 2
    end
    return done
end

function land!(x, search::Search)
    for i in eachindex(x)
        landed = search.guess[i] + search.leap[i]
        x[i] = value(landed) < 0 <= value(search.image[i]) ? landed - value(landed) : landed
    end
    return nothing
end
