# Small vectors as tuples, and unrolled products with matrices of known sparsity. A matrix is N * N
# column-major entries of a long vector, after `offset`.

const State{N,T} = NTuple{N,T}

# Unrolling more entries than this, as a long transit chain has, makes compiling take minutes.
const MAX_UNROLLED = 64

@inline zeros_like(::State{N,T}) where {N,T} = ntuple(_ -> zero(T), Val(N))
@inline add(x::State{N}, y::State{N}) where {N} = ntuple(i -> x[i] + y[i], Val(N))
@inline subtract(x::State{N}, y::State{N}) where {N} = ntuple(i -> x[i] - y[i], Val(N))
@inline add_scaled(x::State{N}, a, y::State{N}) where {N} = ntuple(i -> muladd(a, y[i], x[i]), Val(N))
@inline add_at(x::State{N}, at, amount) where {N} = ntuple(i -> i == at ? x[i] + amount : x[i], Val(N))
@inline choose(mask, x::State{N}, y::State{N}) where {N} = ntuple(i -> mask[i] ? x[i] : y[i], Val(N))
@inline total_magnitude(x::State{N}) where {N} = +(ntuple(i -> magnitude(x[i]), Val(N))...)
@inline all_finite(x::State{N}) where {N} = isfinite(+(ntuple(i -> value(x[i]), Val(N))...))

@inline function column(matrices, offset, j, ::Val{N}) where {N}
    return ntuple(i -> @inbounds(matrices[offset + (j - 1) * N + i]), Val(N))
end

@inline function set_column!(matrices, offset, j, x::State{N}) where {N}
    ntuple(i -> @inbounds(matrices[offset + (j - 1) * N + i] = x[i]), Val(N))
    return nothing
end

"The positions that an exponential of the matrix can fill: where a chain of flows leads."
function reachable(N, pattern)
    reach = [i == j || (i, j) in pattern for i in 1:N, j in 1:N]
    for via in 1:N, j in 1:N, i in 1:N
        reach[i, j] |= reach[i, via] && reach[via, j]
    end
    return [(i, j) for j in 1:N for i in 1:N if reach[i, j]]
end

function product_code(N, pattern)
    rows = Any[]
    for i in 1:N
        total = nothing
        for (row, j) in pattern
            row == i || continue
            entry = :(matrices[offset + $((j - 1) * N + i)])
            total = total === nothing ? :($entry * x[$j]) : :(muladd($entry, x[$j], $total))
        end
        push!(rows, something(total, :(zero(x[1]))))
    end
    return :(@inline; @inbounds ($(rows...),))
end

"`K x`, for the rate matrix."
@generated function rate_product(::LinearModel{N,Pattern}, matrices, offset, x) where {N,Pattern}
    return product_code(N, Pattern)
end

"`A x`, for an exponential of the rate matrix or its integral."
@generated function flow_product(::LinearModel{N,Pattern}, matrices, offset, x) where {N,Pattern}
    entries = reachable(N, Pattern)
    length(entries) <= MAX_UNROLLED && return product_code(N, entries)
    return :(@inline; ($([:(row_product(matrices, offset + $i, x)) for i in 1:N]...),))
end

@noinline function row_product(matrices, first, x::State{N,T}) where {N,T}
    total = zero(T)
    @inbounds for j in 1:N
        total = muladd(matrices[first + (j - 1) * N], x[j], total)
    end
    return total
end
