# One trial step of each method, for any number type. Each returns the new amounts, their error, and whether
# stability rather than accuracy is what limits the step.

"The explicit Runge-Kutta pair of Tsitouras."
struct Explicit end

"The Rosenbrock method Rodas5P, for stiff equations."
struct Rosenbrock end

"How many numbers a method needs for its stages and its matrix."
scratch_length(::Explicit, n) = 7n
scratch_length(::Rosenbrock, n) = 8n + n * n

"`x` plus the first `count` stages, each times its weight and `scale`."
@inline function combine(x::State{N}, stages, offset, weights, scale, count) where {N}
    @inbounds for j in 1:count
        x = add_scaled(x, scale * weights[j], column(stages, offset, j, Val(N)))
    end
    return x
end

@inline function squared_distance(x::State{N}, y::State{N}) where {N}
    return +(unrolled(i -> (value(x[i]) - value(y[i])) * (value(x[i]) - value(y[i])), Val(N))...)
end

"The explicit method's last stage is the next step's first, so each span starts with that one in its scratch."
keeps_slopes(method) = method isa Explicit

@inline function attempt!(::Explicit, stages, segment, x::State{N}, elapsed, step, rtol, atol) where {N}
    (; nodes, weights, error) = TSITOURAS
    y, before = x, map(value, x)
    @inbounds for s in 2:7
        before, y = map(value, y), combine(x, stages, 0, weights[s], step, s - 1)
        set_column!(stages, 0, s, slopes(segment, y, elapsed + nodes[s] * step))
    end
    # The last two stages are at one time, so they show the fastest rate. A step too long to follow that rate
    # to the tolerance (about 16 rtol^(1/5) over it) means that it has died away, and only holds the step back.
    turn = squared_distance(column(stages, 0, 7, Val(N)), column(stages, 0, 6, Val(N)))
    held_back = min(2.0, 250 / abs2(abs2(rough_root(rtol)))) * squared_distance(y, before) < step * step * turn
    return y, combine(zeros_like(x), stages, 0, error, step, 7), held_back
end

@inline function attempt!(::Rosenbrock, scratch, segment, x::State{N}, elapsed, step, rtol, atol) where {N}
    (; diagonal, nodes, drifts, weights, couplings) = STEINEBACH
    moving = linearise!(scratch, segment, x, elapsed, step, atol)
    frequency = inv(step)
    factorise!(scratch, frequency * inv(diagonal), Val(N))
    y = x
    @inbounds for s in 1:8
        y = combine(x, scratch, N * N, weights[s], 1.0, s - 1)
        slope = slopes(segment, y, elapsed + nodes[s] * step)
        is_timed(segment.model) && (slope = add_scaled(slope, step * drifts[s], moving))
        set_column!(scratch, N * N, s, combine(slope, scratch, N * N, couplings[s], frequency, s - 1))
        substitute!(scratch, N * N + (s - 1) * N, Val(N))
    end
    error = column(scratch, N * N, 8, Val(N))
    return add(y, error), error, step < 0.0
end

"""
Replace `J` by the LU factors of `J - shift I`, with the diagonal inverted. Lanes cannot each pivot. They need not:
flows between compartments make the diagonal dominant, and otherwise a shorter step does.
"""
@inline function factorise!(J::Vector{T}, shift, ::Val{N}) where {T,N}
    @inbounds for k in 1:N
        pivot = J[(k - 1) * N + k] = T(1.0) / (J[(k - 1) * N + k] - shift)
        for i in (k + 1):N
            factor = J[(k - 1) * N + i] *= pivot
            for j in (k + 1):N
                J[(j - 1) * N + i] -= factor * J[(j - 1) * N + k]
            end
        end
    end
    return nothing
end

"Replace the vector `b` after `offset` by the solution of `(shift I - J) k = b`."
@inline function substitute!(scratch, offset, ::Val{N}) where {N}
    @inbounds for i in 1:N
        total = -scratch[offset + i]
        for j in 1:(i - 1)
            total -= scratch[(j - 1) * N + i] * scratch[offset + j]
        end
        scratch[offset + i] = total
    end
    @inbounds for i in N:-1:1
        total = scratch[offset + i]
        for j in (i + 1):N
            total -= scratch[(j - 1) * N + i] * scratch[offset + j]
        end
        scratch[offset + i] = total * scratch[(i - 1) * N + i]
    end
    return nothing
end
