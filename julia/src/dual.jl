# Dual numbers whose partial derivatives fill one SIMD register.

const Lanes{W} = NTuple{W,VecElement{Float64}}

# Explicit vector instructions: LLVM vectorises plain tuples only some of the time, and slowly.
function vector_instruction(instruction, W)
    ir = "%r = $instruction contract <$W x double> %0, %1\nret <$W x double> %r"
    return :(@inline; Base.llvmcall($ir, Lanes{W}, Tuple{Lanes{W},Lanes{W}}, a, b))
end
@generated plus(a::Lanes{W}, b::Lanes{W}) where {W} = vector_instruction("fadd", W)
@generated minus(a::Lanes{W}, b::Lanes{W}) where {W} = vector_instruction("fsub", W)
@generated times(a::Lanes{W}, b::Lanes{W}) where {W} = vector_instruction("fmul", W)

@inline splat(x::Float64, ::Val{W}) where {W} = ntuple(_ -> VecElement(x), Val(W))
@inline scaled(a::Lanes{W}, x::Float64) where {W} = times(a, splat(x, Val(W)))

"""
A number with its derivatives in `W` directions. The value is repeated in every lane: that takes the
room that alignment would leave empty anyway, and a product is then three instructions with no shuffles.
"""
struct Dual{W} <: Real
    values::Lanes{W}
    partials::Lanes{W}
end

Dual{W}(x::Dual{W}) where {W} = x
@inline Dual{W}(x::Float64, partials::Lanes{W}) where {W} = Dual{W}(splat(x, Val(W)), partials)
@inline Dual{W}(x::Real) where {W} = Dual{W}(Float64(x), splat(0.0, Val(W)))
Base.promote_rule(::Type{Dual{W}}, ::Type{<:Real}) where {W} = Dual{W}

@inline value(x::Float64) = x
@inline value(x::Dual) = x.values[1].value

"How many directions the number type carries."
width(::Type{Float64}) = 0
width(::Type{Dual{W}}) where {W} = W

"`x`, with a derivative of 1 in the direction `slot`, or none if there is no such direction."
@inline seeded(::Type{Float64}, x::Float64, slot::Int) = x
@inline function seeded(::Type{Dual{W}}, x::Float64, slot::Int) where {W}
    return Dual{W}(x, ntuple(i -> VecElement(Float64(i == slot)), Val(W)))
end

"A size that counts the derivatives too."
@inline magnitude(x::Float64) = abs(x)
@inline function magnitude(x::Dual{W}) where {W}
    return abs(value(x)) + sum(ntuple(i -> abs(x.partials[i].value), Val(W)))
end

"Whether a number and its derivatives are all zero."
@inline vanishes(x::Float64) = iszero(x)
@inline function vanishes(x::Dual{W}) where {W}
    return iszero(value(x)) && (&)(ntuple(i -> iszero(x.partials[i].value), Val(W))...)
end

@inline Base.:+(a::Dual{W}, b::Dual{W}) where {W} = Dual{W}(plus(a.values, b.values), plus(a.partials, b.partials))
@inline Base.:-(a::Dual{W}, b::Dual{W}) where {W} = Dual{W}(minus(a.values, b.values), minus(a.partials, b.partials))
@inline Base.:-(a::Dual) = a * -1.0
@inline Base.:+(a::Dual{W}, b::Float64) where {W} = Dual{W}(plus(a.values, splat(b, Val(W))), a.partials)
@inline Base.:+(a::Float64, b::Dual) = b + a
@inline Base.:-(a::Dual, b::Float64) = a + -b
@inline Base.:*(a::Dual{W}, b::Float64) where {W} = Dual{W}(scaled(a.values, b), scaled(a.partials, b))
@inline Base.:*(a::Float64, b::Dual) = b * a

@inline function Base.:*(a::Dual{W}, b::Dual{W}) where {W}
    return Dual{W}(times(a.values, b.values), plus(times(a.partials, b.values), times(b.partials, a.values)))
end

@inline function Base.muladd(a::Dual{W}, b::Dual{W}, c::Dual{W}) where {W}
    partials = plus(times(b.partials, a.values), plus(times(a.partials, b.values), c.partials))
    return Dual{W}(plus(times(a.values, b.values), c.values), partials)
end

@inline Base.muladd(a::Float64, b::Dual{W}, c::Dual{W}) where {W} = b * a + c

@inline function Base.:/(a::Dual{W}, b::Dual{W}) where {W}
    ratio = value(a) / value(b)
    return Dual{W}(ratio, scaled(minus(a.partials, scaled(b.partials, ratio)), inv(value(b))))
end

for comparison in (:<, :<=, :(==))
    @eval @inline Base.$comparison(a::Dual{W}, b::Dual{W}) where {W} = $comparison(value(a), value(b))
end
Base.isfinite(x::Dual) = isfinite(value(x))
