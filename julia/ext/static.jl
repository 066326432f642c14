# A few states as a static vector, on which a step takes well under half the time.

"Amounts in one SIMD register. Rosenbrock methods shuffle their stages about, and an SVector moves entry by entry."
struct Packed{N} <: StaticVector{N,Float64}
    lanes::NTuple{N,VecElement{Float64}}
    @inline Packed{N}(x::Tuple) where {N} = new{N}(unrolled(i -> VecElement(Float64(x[i])), Val(N)))
end

Base.@propagate_inbounds Base.getindex(x::Packed, i::Int) = x.lanes[i].value
@inline Base.Tuple(x::Packed{N}) where {N} = unrolled(i -> x.lanes[i].value, Val(N))

function StaticArrays.similar_type(::Type{<:Packed}, ::Type{T}, size::Size{S}) where {T,S}
    return T == Float64 && length(S) == 1 ? Packed{S[1]} : similar_type(SVector{1,T}, T, size)
end

@inline static(x::NTuple{N,Float64}) where {N} = Packed{N}(x)
@inline static(x::NTuple{N,Jet}) where {N} = SVector(unrolled(i -> outward(x[i]), Val(N)))

function returning(flow::Flow{N}) where {N}
    function jac(u, p, t)
        linearise_flow!(flow, u, t)
        return SMatrix{N,N}(unrolled(i -> outward(@inbounds flow.jacobian[i]), Val(N * N)))
    end
    tgrad(u, p, t) = static(flow_drift(flow, u, t))
    return (u, p, t) -> static(flow_slopes(flow, u, t)), jac, tgrad
end
