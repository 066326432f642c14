# Many dosing cycles of a linear system at once, and their limit, which is its steady state.

function set_aside!(stepper::Exact, q, superposed::Bool)
    x, none = amounts(stepper), zeros_like(stepper.aside)
    kept = map(|, sinks(stepper.model), map(_ -> superposed, x))
    stepper.aside = choose(kept, x, none)
    superposed && (stepper.production = none)
    return set_amounts!(stepper, choose(kept, none, x))
end

function take_back!(stepper::Exact, q, off)
    x = amounts(stepper)
    stepper.production = choose(off, zeros_like(x), production(stepper.model, q))
    return set_amounts!(stepper, add(stepper.aside, choose(sinks(stepper.model), zeros_like(x), x)))
end

"A cycle of commands as a function of the amounts."
as_map(cycle!::F, stepper::Exact) where {F} = x -> (set_amounts!(stepper, x); cycle!(); amounts(stepper))

function settle!(cycle!::F, stepper::Exact, interval) where {F}
    return set_amounts!(stepper, fixed_point(stepper, as_map(cycle!, stepper), amounts(stepper), interval))
end

function repeat!(cycle!::F, stepper::Exact, interval, count) where {F}
    return set_amounts!(stepper, repeat_cycle(stepper, as_map(cycle!, stepper), amounts(stepper), interval, count))
end

"`x` after `count` runs of `cycle`, a map over one `interval`, in about `2 log2(count)` advances."
function repeat_cycle(stepper::Exact{N,T}, cycle::F, x, interval, count) where {N,T,F}
    gain = cycle(zeros_like(x))
    span = T(interval)
    while true
        isodd(count) && (x = add(advance(stepper, x, span, false), gain))
        (count >>= 1) == 0 && return x
        gain = add(advance(stepper, gain, span, false), gain)
        span *= 2.0
    end
end

"""
The limit of running `cycle` for ever from `x`, found by doubling the number of runs. Unlike a linear
solve, this sees growth without bound, and needs no special case for a state that never changes.
"""
function fixed_point(stepper::Exact{N,T}, cycle::F, x, interval) where {N,T,F}
    settling(amounts) = choose(sinks(stepper.model), zeros_like(amounts), amounts)
    decayed(amounts, time) = settling(advance(stepper, amounts, T(time), false))
    # The limit is summed from `gain`, since `x + change` could cancel to just under zero.
    gain = settling(cycle(zeros_like(x)))
    from_empty = iszero(total_magnitude(x))
    change = from_empty ? gain : settling(subtract(cycle(x), x))
    span = interval
    while span / stepper.step < 2.0^LEVELS
        later = decayed(change, span)
        change = add(change, later)
        gain = from_empty ? change : add(gain, decayed(gain, span))
        isfinite(total_magnitude(change)) || break
        if is_negligible(later, change)
            return from_empty ? gain : add(decayed(decayed(x, span), span), gain)
        end
        span *= 2
    end
    fail!(stepper, NO_STEADY_STATE)
    return x
end

@inline function is_negligible(part::State{N}, whole::State{N}) where {N}
    return (&)(ntuple(i -> magnitude(part[i]) <= eps() * magnitude(whole[i]), Val(N))...)
end
