# A segment behind function pointers. A solver takes many seconds to compile, and one that cannot see the model
# serves every model with as many states.

struct Opaque{N,T}
    call::Any
    amounts::Vector{T}
    slopes!::Ptr{Cvoid}
    linearise!::Ptr{Cvoid}
    timed::Bool
end

"What the pointers' functions act on. Each replaces `amounts` with its result."
mutable struct Call{N,T,S}
    const segment::S
    const amounts::Vector{T}
    const jacobian::Vector{T}
end

@inline argument(call::Union{Call{N},Opaque{N}}) where {N} = column(call.amounts, 0, 1, Val(N))

call_slopes!(call::Call, elapsed) = set_column!(call.amounts, 0, 1, slopes(call.segment, argument(call), elapsed))

function call_linearise!(call::Call, elapsed, step, atol)
    return set_column!(call.amounts, 0, 1, linearise!(call.jacobian, call.segment, argument(call), elapsed, step, atol))
end

function Opaque(call::C) where {N,T,C<:Call{N,T}}
    slopes! = @cfunction(call_slopes!, Cvoid, (Ref{C}, Float64))
    linearise! = @cfunction(call_linearise!, Cvoid, (Ref{C}, Float64, Float64, Float64))
    return Opaque{N,T}(call, call.amounts, slopes!, linearise!, is_timed(call.segment))
end

"As `Flow`, but of a type that does not name the model."
function opaque_flow(segment::Segment{<:Model{N},Vector{T}}, batch::Batch) where {N,T}
    call = Call{N,T,typeof(segment)}(segment, zeros(T, N), zeros(T, N * N))
    return Flow{N,T,Opaque{N,T}}(Opaque(call), call.jacobian, Gauge(batch))
end

PySciML.is_timed(opaque::Opaque) = opaque.timed

@inline function PySciML.slopes(opaque::Opaque, x, elapsed)
    set_column!(opaque.amounts, 0, 1, x)
    ccall(opaque.slopes!, Cvoid, (Any, Float64), opaque.call, elapsed)
    return argument(opaque)
end

"The Jacobian goes where the flow expects it, since the two share that vector."
@inline function PySciML.linearise!(_, opaque::Opaque, x, elapsed, step, atol)
    set_column!(opaque.amounts, 0, 1, x)
    ccall(opaque.linearise!, Cvoid, (Any, Float64, Float64, Float64), opaque.call, elapsed, step, atol)
    return argument(opaque)
end
