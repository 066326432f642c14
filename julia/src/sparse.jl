# Small vectors as tuples, and unrolled products with matrices of known sparsity. A matrix is N * N
# column-major entries of a long vector, after `offset`.

const State{N,T} = NTuple{N,T}

# Unrolling more entries than this, as a long transit chain has, makes compiling take minutes.
const MAX_UNROLLED = 64

"`ntuple`, but `f` is always inlined, which the compiler will not choose for dual numbers."
@generated unrolled(f::F, ::Val{N}) where {F,N} = :(@inline; ($([:(@inline f($i)) for i in 1:N]...),))

@inline zeros_like(::State{N,T}) where {N,T} = unrolled(_ -> zero(T), Val(N))
@inline add(x::State{N}, y::State{N}) where {N} = unrolled(i -> x[i] + y[i], Val(N))
@inline subtract(x::State{N}, y::State{N}) where {N} = unrolled(i -> x[i] - y[i], Val(N))
@inline add_scaled(x::State{N}, a, y::State{N}) where {N} = unrolled(i -> muladd(a, y[i], x[i]), Val(N))
@inline add_at(x::State{N}, at, amount) where {N} = unrolled(i -> i == at ? x[i] + amount : x[i], Val(N))
@inline choose(mask, x::State{N}, y::State{N}) where {N} = unrolled(i -> mask[i] ? x[i] : y[i], Val(N))
@inline total_magnitude(x::State{N}) where {N} = +(unrolled(i -> magnitude(x[i]), Val(N))...)
@inline all_finite(x::State{N}) where {N} = isfinite(+(unrolled(i -> value(x[i]), Val(N))...))

"Julia starts only its larger arrays on a cache line, which also keeps threads off each other's lines."
@noinline aligned_zeros(::Type{T}, n) where {T} = resize!(zeros(T, max(n, 512)), n)

@inline function column(matrices, offset, j, ::Val{N}) where {N}
    return unrolled(i -> @inbounds(matrices[offset + (j - 1) * N + i]), Val(N))
end

@inline function set_column!(matrices, offset, j, x::State{N}) where {N}
    unrolled(i -> @inbounds(matrices[offset + (j - 1) * N + i] = x[i]), Val(N))
    return nothing
end

# The generators below run while a kernel compiles. They take vectors, so that one compiled copy serves every model.
const Positions = Vector{Tuple{Int,Int}}

function positions(@nospecialize(pattern::Tuple))
    entries = Positions()
    for i in 1:nfields(pattern)
        push!(entries, getfield(pattern, i)::Tuple{Int,Int})
    end
    return entries
end

"The positions that an exponential of the matrix can fill: where a chain of flows leads."
function reachable(N, pattern::Positions)
    reach = [i == j || (i, j) in pattern for i in 1:N, j in 1:N]
    for via in 1:N, j in 1:N, i in 1:N
        reach[i, j] |= reach[i, via] && reach[via, j]
    end
    return [(i, j) for j in 1:N for i in 1:N if reach[i, j]]
end

"""
The states that can be filled in a vector: `Val(j)` stands for column `j` of an exponential, and
anything else for a full vector.
"""
function filled_states(N, pattern::Positions, @nospecialize(shape::Type))
    shape <: Val || return collect(1:N)
    column = shape.parameters[1]::Int
    return [i for (i, j) in reachable(N, pattern) if j == column]
end

function product_code(N, entries::Positions, filled)
    rows = Any[]
    for i in 1:N
        total = nothing
        for (row, j) in entries
            row == i && j in filled || continue
            entry = :(matrices[offset + $((j - 1) * N + i)])
            total = total === nothing ? :($entry * x[$j]) : :(muladd($entry, x[$j], $total))
        end
        push!(rows, something(total, :(zero(x[1]))))
    end
    return :(@inline; @inbounds ($(rows...),))
end

function flow_code(N, entries::Positions, filled)
    length(entries) <= MAX_UNROLLED && return product_code(N, entries, filled)
    return :(@inline; ($([:(row_product(matrices, offset + $i, x)) for i in 1:N]...),))
end

function columns_code(N, entries::Positions)
    if length(entries) == N * N || length(entries) > MAX_UNROLLED ÷ 2
        return :(@inline; for j in 1:N; set_column!(matrices, offset, j, @inline f(j, nothing)); end)
    end
    code = Expr(:block, :(@inline))
    for j in 1:N
        push!(code.args, :(x = @inline f($j, Val($j))))
        for (i, column) in entries
            column == j && push!(code.args, :(@inbounds matrices[offset + $((j - 1) * N + i)] = x[$i]))
        end
    end
    return :($code; nothing)
end

"`K x`, for the rate matrix. Only the `filled_states` of `shape` are read."
@generated function rate_product(::LinearModel{N,Pattern}, matrices, offset, x, shape) where {N,Pattern}
    return product_code(N, positions(Pattern), filled_states(N, positions(Pattern), shape))
end

"`A x`, for an exponential of the rate matrix or its integral."
@generated function flow_product(::LinearModel{N,Pattern}, matrices, offset, x, shape) where {N,Pattern}
    return flow_code(N, reachable(N, positions(Pattern)), filled_states(N, positions(Pattern), shape))
end

"Set each column `j` of an exponential to `f(j, shape)`. In a small, sparse one the empty entries cost nothing."
@generated function fill_columns!(f::F, ::LinearModel{N,Pattern}, matrices, offset) where {F,N,Pattern}
    return columns_code(N, reachable(N, positions(Pattern)))
end

@noinline function row_product(matrices, first, x::State{N,T}) where {N,T}
    total = zero(T)
    @inbounds for j in 1:N
        total = muladd(matrices[first + (j - 1) * N], x[j], total)
    end
    return total
end
