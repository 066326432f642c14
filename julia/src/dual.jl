# Dual numbers whose partial derivatives fill one SIMD register.

const Partials{W} = NTuple{W,VecElement{Float64}}

# Explicit vector instructions: LLVM vectorises plain tuples only some of the time, and slowly.
function vector_instruction(instruction, W)
    ir = "%r = $instruction contract <$W x double> %0, %1\nret <$W x double> %r"
    return :(@inline; Base.llvmcall($ir, Partials{W}, Tuple{Partials{W},Partials{W}}, a, b))
end
@generated plus(a::Partials{W}, b::Partials{W}) where {W} = vector_instruction("fadd", W)
@generated minus(a::Partials{W}, b::Partials{W}) where {W} = vector_instruction("fsub", W)
@generated times(a::Partials{W}, b::Partials{W}) where {W} = vector_instruction("fmul", W)

@inline splat(x::Float64, ::Val{W}) where {W} = ntuple(_ -> VecElement(x), Val(W))
@inline scaled(a::Partials{W}, x::Float64) where {W} = times(a, splat(x, Val(W)))

"A number with its derivatives in `W` directions."
struct Dual{W} <: Real
    value::Float64
    partials::Partials{W}
end

Dual{W}(x::Dual{W}) where {W} = x
@inline Dual{W}(x::Real) where {W} = Dual{W}(Float64(x), splat(0.0, Val(W)))
Base.promote_rule(::Type{Dual{W}}, ::Type{<:Real}) where {W} = Dual{W}

@inline value(x::Float64) = x
@inline value(x::Dual) = x.value

"How many directions the number type carries."
width(::Type{Float64}) = 0
width(::Type{Dual{W}}) where {W} = W

"`x`, with a derivative of 1 in the direction `slot`, or none if there is no such direction."
@inline seeded(::Type{Float64}, x::Float64, slot::Int) = x
@inline function seeded(::Type{Dual{W}}, x::Float64, slot::Int) where {W}
    return Dual{W}(x, ntuple(i -> VecElement(Float64(i == slot)), Val(W)))
end

"A size that is zero only if the derivatives are zero too."
@inline magnitude(x::Float64) = abs(x)
@inline function magnitude(x::Dual{W}) where {W}
    return abs(x.value) + sum(ntuple(i -> abs(x.partials[i].value), Val(W)))
end

@inline Base.:+(a::Dual{W}, b::Dual{W}) where {W} = Dual{W}(a.value + b.value, plus(a.partials, b.partials))
@inline Base.:-(a::Dual{W}, b::Dual{W}) where {W} = Dual{W}(a.value - b.value, minus(a.partials, b.partials))
@inline Base.:-(a::Dual) = a * -1.0
@inline Base.:+(a::Dual{W}, b::Float64) where {W} = Dual{W}(a.value + b, a.partials)
@inline Base.:+(a::Float64, b::Dual) = b + a
@inline Base.:-(a::Dual, b::Float64) = a + -b
@inline Base.:*(a::Dual{W}, b::Float64) where {W} = Dual{W}(a.value * b, scaled(a.partials, b))
@inline Base.:*(a::Float64, b::Dual) = b * a

@inline function Base.:*(a::Dual{W}, b::Dual{W}) where {W}
    return Dual{W}(a.value * b.value, plus(scaled(a.partials, b.value), scaled(b.partials, a.value)))
end

@inline function Base.muladd(a::Dual{W}, b::Dual{W}, c::Dual{W}) where {W}
    partials = plus(scaled(a.partials, b.value), plus(scaled(b.partials, a.value), c.partials))
    return Dual{W}(muladd(a.value, b.value, c.value), partials)
end

@inline function Base.:/(a::Dual{W}, b::Dual{W}) where {W}
    ratio = a.value / b.value
    return Dual{W}(ratio, scaled(minus(a.partials, scaled(b.partials, ratio)), inv(b.value)))
end

for comparison in (:<, :<=, :(==))
    @eval @inline Base.$comparison(a::Dual{W}, b::Dual{W}) where {W} = $comparison(a.value, b.value)
end
Base.isfinite(x::Dual) = isfinite(x.value)
