# The library's Rosenbrock step serves tableaus of any size. On static amounts, two things that this costs it take
# over a third of the time. Both remedies go by our own array types, and lapse if the library's calls change.

const Amounts = Union{Packed,SVector{<:Any,<:Tangent}}

"Rodas5P's coefficients as constants. Each step divides some by its length, which for plain arrays allocates."
struct Tableau end

const COEFFICIENTS = map(getproperties(OrdinaryDiffEqRosenbrock.tabtype(Rodas5P())(Float64, Float64))) do entries
    entries isa AbstractArray ? SArray{Tuple{size(entries)...}}(entries) : entries
end

@inline Base.getproperty(::Tableau, name::Symbol) = getfield(COEFFICIENTS, name)

function OrdinaryDiffEqCore.alg_cache(
    algorithm::Rodas5P, u::Amounts, rate, ::Type{U}, ::Type{B}, ::Type{T}, uprev, uprev2, f, t, dt, rtol, p, calck,
    in_place::Val{false}, verbose,
) where {U,B,T}
    General = Tuple{Rodas5P,Any,Any,Type{U},Type{B},Type{T},Any,Any,Any,Any,Any,Any,Any,Any,Val{false},Any}
    arguments = (algorithm, u, rate, U, B, T, uprev, uprev2, f, t, dt, rtol, p, calck, in_place, verbose)
    return setproperties(invoke(OrdinaryDiffEqCore.alg_cache, General, arguments...); tab=Tableau())
end

"""
Stands for the tuple of 20 in which a step keeps its stages, and which it would copy whole to set each one. This is
changed in place, which is safe since the step sets the stages in order and keeps only the latest tuple.
"""
struct Stages{S}
    slots::MVector{20,S}
end

@inline Base.ntuple(first::Returns{S}, ::Val{20}) where {S<:Amounts} = Base.setindex(Stages(MVector{20,S}(undef)), first(), 1)
@inline Base.setindex(stages::Stages{S}, stage::S, i) where {S} = (stages.slots[i] = stage; stages)
@inline Base.getindex(stages::Stages, i) = stages.slots[i]
