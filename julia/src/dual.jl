# Dual numbers whose partial derivatives fill SIMD registers.

"""
Values with their derivatives. For `K` subjects in lanes, `partials` is a run of `K` lanes for each direction.
"""
struct Jet{K,P} <: Real
    values::Pack{K}
    partials::Pack{P}
end

"""
One number with its derivatives in `W` directions. The value is repeated in every lane: that takes the
room that alignment would leave empty anyway, and a product is then three instructions with no shuffles.
"""
const Dual{W} = Jet{W,W}

"What has no derivatives."
const Plain = Union{Float64,Pack}

Jet{K,P}(x::Jet{K,P}) where {K,P} = x
@inline Jet{K,P}(x::Real) where {K,P} = Jet{K,P}(Pack{K}(x), Pack{P}(0.0))
Base.promote_rule(::Type{Jet{K,P}}, ::Type{<:Real}) where {K,P} = Jet{K,P}

@inline value(x::Plain) = x
@inline value(x::Jet) = x.values
@inline value(x::Dual) = x.values[1]

"How many directions the number type carries."
width(::Type{Float64}) = 0
width(::Type{Dual{W}}) where {W} = W

"`x`, with a derivative of 1 in the direction `slot`, or none if there is no such direction."
@inline seeded(::Type{Float64}, x::Float64, slot::Int) = x
@inline function seeded(::Type{Dual{W}}, x::Float64, slot::Int) where {W}
    return Dual{W}(Pack{W}(x), Pack(ntuple(i -> VecElement(Float64(i == slot)), Val(W))))
end

"A size that counts the derivatives too."
@inline magnitude(x::Plain) = abs(x)
@inline magnitude(x::Dual{W}) where {W} = abs(value(x)) + sum(ntuple(i -> abs(x.partials[i]), Val(W)))
@generated function magnitude(x::Jet{K,P}) where {K,P}
    return :(@inline; +(abs(x.values), $((:(abs(slice(x.partials, Val(K), Val($i)))) for i in 1:(P ÷ K))...)))
end

"Whether a number and its derivatives are all zero."
@inline vanishes(x::Float64) = iszero(x)
@inline vanishes(x::Dual) = iszero(value(x)) && bits(!(x.partials == 0.0)) == 0

@inline Base.:+(a::J, b::J) where {J<:Jet} = J(a.values + b.values, a.partials + b.partials)
@inline Base.:-(a::J, b::J) where {J<:Jet} = J(a.values - b.values, a.partials - b.partials)
@inline Base.:-(a::Jet) = a * -1.0
@inline Base.:+(a::Jet{K,P}, b::Plain) where {K,P} = Jet{K,P}(a.values + b, a.partials)
@inline Base.:+(a::Plain, b::Jet) = b + a
@inline Base.:-(a::Jet, b::Plain) = a + -b
@inline Base.:-(a::Plain, b::Jet) = -b + a
@inline Base.:*(a::Jet{K,P}, b::Plain) where {K,P} = Jet{K,P}(a.values * b, a.partials * Pack{P}(b))
@inline Base.:*(a::Plain, b::Jet) = b * a

@inline function Base.:*(a::Jet{K,P}, b::Jet{K,P}) where {K,P}
    return Jet{K,P}(a.values * b.values, a.partials * Pack{P}(b.values) + b.partials * Pack{P}(a.values))
end

@inline function Base.muladd(a::Jet{K,P}, b::Jet{K,P}, c::Jet{K,P}) where {K,P}
    partials = b.partials * Pack{P}(a.values) + (a.partials * Pack{P}(b.values) + c.partials)
    return Jet{K,P}(a.values * b.values + c.values, partials)
end

@inline Base.muladd(a::Plain, b::J, c::J) where {J<:Jet} = b * a + c

@inline function Base.:/(a::Jet{K,P}, b::Jet{K,P}) where {K,P}
    reciprocal = inv(value(b))
    # Lanes spare a second division. One number is divided exactly, since a covariate's ratio may be compared.
    ratio = K == P ? value(a) / value(b) : value(a) * reciprocal
    return Jet{K,P}(Pack{K}(ratio), (a.partials - b.partials * Pack{P}(ratio)) * Pack{P}(reciprocal))
end

for comparison in (:<, :<=, :(==))
    @eval @inline Base.$comparison(a::J, b::J) where {J<:Jet} = $comparison(value(a), value(b))
end
Base.isfinite(x::Dual) = isfinite(value(x))

@inline function select(mask::Mask, a::J, b::J) where {J<:Jet}
    return J(select(mask, a.values, b.values), select(mask, a.partials, b.partials))
end
