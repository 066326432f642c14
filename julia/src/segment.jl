# The differential equations between two events, with their infusions and the compartments that are off.

"""
`p` holds the model's rate constants, each compartment's inflow, 1 for each that is on, and then the clock at
the segment's start: the time, the time after dose, and the switches passed.
"""
struct Segment{M,P,W}
    model::M
    p::P
    workspace::W
end

inflow_offset(model::Model) = rate_constants(model)
on_offset(model::Model{N}) where {N} = rate_constants(model) + N
clock_offset(model::Model{N}) where {N} = rate_constants(model) + 2N
segment_length(model::Model) = clock_offset(model) + 2 + length(switch_clocks(model))

"The arguments of a modeller's `f!`, and the latest DomainError that it threw, with its backtrace."
mutable struct Workspace{T}
    const du::Vector{T}
    const u::Vector{T}
    const p::Vector{T}
    thrown::Any
end

workspace(::Type, ::SymbolicModel) = nothing
function workspace(::Type{T}, model::FunctionModel) where {T}
    states, parameters = arguments(model)
    return Workspace(zeros(T, states), zeros(T, states), zeros(T, parameters), nothing)
end

Segment{T}(model::Model) where {T} = Segment(model, aligned_zeros(T, segment_length(model)), workspace(T, model))

@inline function clock(segment::Segment, elapsed)
    p, offset = segment.p, clock_offset(segment.model)
    return unrolled(Val(2 + length(switch_clocks(segment.model)))) do i
        @inbounds i <= 2 ? p[offset + i] + elapsed : p[offset + i]
    end
end

is_timed(segment::Segment) = is_timed(segment.model)
@inline is_on(segment::Segment, i) = value(@inbounds segment.p[on_offset(segment.model) + i])

"`x'` at a time `elapsed` into the segment."
@inline function slopes(segment::Segment, x::State{N}, elapsed) where {N}
    own, offset = own_slopes(segment, x, elapsed), inflow_offset(segment.model)
    return unrolled(i -> (own[i] + @inbounds(segment.p[offset + i])) * is_on(segment, i), Val(N))
end

@inline function own_slopes(segment::Segment{<:SymbolicModel}, x, elapsed)
    return rates(segment.model, segment.p, x, clock(segment, elapsed))
end

# A NaN that no arithmetic gives.
const UNSET = reinterpret(Float64, 0x7ff8_0000_0000_dead)

@noinline function own_slopes(segment::Segment{<:FunctionModel}, x::State{N,T}, elapsed) where {N,T}
    (; du, u, p) = segment.workspace
    fill!(du, T(UNSET))
    for i in eachindex(u)
        u[i] = x[i]
    end
    now = clock(segment, elapsed)
    copyto!(p, 1, segment.p, 1, length(p))
    try
        segment.model.f!(du, u, p, now[1])
    catch exception
        # A trial step may stray out of the function's domain. NaN has it rejected.
        exception isa DomainError || rethrow()
        segment.workspace.thrown = (exception, catch_backtrace())
        fill!(du, T(NaN))
    end
    unset = findfirst(rate -> value(rate) === UNSET, du)
    unset === nothing || error("$(segment.model.f!) did not set du[$unset]. Set every entry, by `du[i] =` or `du .=`.")
    added = rates(segment.model, segment.p, x, now)
    return unrolled(i -> i <= length(du) ? du[i] : added[i], Val(N))
end

"""
Write the Jacobian of `slopes` into `J`, a column-major vector, and return its derivative in time. Where
differences are needed, `step` and `atol` set their scale.
"""
@inline function linearise!(J, segment::Segment{<:SymbolicModel}, x::State{N,T}, elapsed, step, atol) where {N,T}
    now = clock(segment, elapsed)
    @inbounds for entry in 1:(N * N)
        J[entry] = zero(T)
    end
    jacobian!(J, segment.model, segment.p, x, now)
    @inbounds for j in 1:N, i in 1:N
        J[(j - 1) * N + i] *= is_on(segment, i)
    end
    own = drift(segment.model, segment.p, x, now)
    return unrolled(i -> own[i] * is_on(segment, i), Val(N))
end

function linearise!(J, segment::Segment{<:FunctionModel}, x::State{N}, elapsed, step, atol) where {N}
    here = slopes(segment, x, elapsed)
    quotient(there, shift) = unrolled(i -> (there[i] - here[i]) * inv(shift), Val(N))
    for j in 1:N
        shift = sqrt(eps()) * max(abs(value(x[j])), abs(step * value(here[j])), 1e3 * atol)
        set_column!(J, 0, j, quotient(slopes(segment, add_at(x, j, shift), elapsed), shift))
    end
    delay = sqrt(eps()) * max(step, 1e-3 * abs(value(clock(segment, elapsed)[1])))
    return quotient(slopes(segment, x, elapsed + delay), delay)
end

"The DomainError that a modeller's function has thrown since this was last asked, if any."
take_thrown!(::Segment) = nothing
function take_thrown!(segment::Segment{<:FunctionModel})
    thrown, segment.workspace.thrown = segment.workspace.thrown, nothing
    return thrown
end
