# Many subjects at once in SIMD lanes, each on its own step and its own tape. A lane that reaches an event
# steps aside for it, and one whose subject is finished takes the next. No result depends on the other lanes.

# The most trial steps between two events.
const MAX_STEPS = 100_000.0
# A subject is stiff once this many steps were limited by stability, and its whole solve would take so many.
const LIMITED_STEPS = 15.0
const STEPS_WORTH_MOVING = 5000.0

# What each lane keeps of its span. STATUS is 0 on the way, and then a Failure plus 1.
const SPAN, ELAPSED, STEP, OPENING_STEP, ATTEMPTS, LIMITED, STIFF_STEP, STATUS = 1:8

"The number type that carries a `T` for each lane. A modeller's function may branch, so it gets one lane."
lane_type(::Type{Float64}, ::SymbolicModel) = Pack{16}
lane_type(::Type{Dual{W}}, ::SymbolicModel) where {W} = Jet{8,8W}
lane_type(::Type{T}, ::FunctionModel) where {T} = T

lane_count(::Type{Float64}) = 1
lane_count(::Type{Pack{L}}) where {L} = L

struct LaneStepper{N,T,S,V,Method,G<:Segment,P<:Playback{N,T}}
    method::Method
    playbacks::Vector{P}
    segment::G
    amounts::Vector{S}
    scratch::Vector{S}
    progress::Vector{V}
end

function worker(::Type{T}, model::Model{N}, method::Union{Explicit,Rosenbrock}) where {T,N}
    S = lane_type(T, model)
    V = typeof(value(zero(S)))
    first = Playback{T}(model)
    playbacks = fill(first, lane_count(V))
    for lane in 2:lane_count(V)
        playbacks[lane] = Playback{T}(model)
    end
    arrays = (aligned_zeros(S, N), aligned_zeros(S, scratch_length(method, N)), aligned_zeros(V, STATUS))
    return LaneStepper(method, playbacks, Segment{S}(model), arrays...)
end

"Threads pay only once each can fill its lanes twice."
useful_threads(::Type{<:LaneStepper{N,T,S,V}}, batch) where {N,T,S,V} = job_count(batch) ÷ (2 * lane_count(V))

@inline lane_pointer(numbers, i, lane) = Ptr{Float64}(pointer(numbers, i)) + 8 * (lane - 1)

@inline get_lane(numbers::Vector{Float64}, i, lane) = @inbounds numbers[i]
@inline get_lane(numbers::Vector{<:Pack}, i, lane) = unsafe_load(lane_pointer(numbers, i, lane))
@inline function get_lane(numbers::Vector{Jet{K,P}}, i, lane) where {K,P}
    K == P && return @inbounds numbers[i]
    start = lane_pointer(numbers, i, lane)
    partial(slot) = VecElement(unsafe_load(start + fieldoffset(Jet{K,P}, 2), K * (slot - 1) + 1))
    return Jet(Pack{P ÷ K}(unsafe_load(start)), Pack(unrolled(partial, Val(P ÷ K))))
end

@inline set_lane!(numbers::Vector{Float64}, i, lane, x::Float64) = (@inbounds numbers[i] = x; nothing)
@inline set_lane!(numbers::Vector{<:Pack}, i, lane, x::Float64) = (unsafe_store!(lane_pointer(numbers, i, lane), x); nothing)
@inline function set_lane!(numbers::Vector{Jet{K,P}}, i, lane, x::Dual{W}) where {K,P,W}
    K == P && return (@inbounds numbers[i] = x; nothing)
    start = lane_pointer(numbers, i, lane)
    unsafe_store!(start, value(x))
    for slot in 1:W
        unsafe_store!(start + fieldoffset(Jet{K,P}, 2), x.partials[slot], K * (slot - 1) + 1)
    end
    return nothing
end

"""
The mean square of the error over what is allowed, or NaN. The derivatives get a tenth of the weight of the values.
`brevity` is the time so far over the step.
"""
@inline function relative_error(x::State{N,S}, y::State{N,S}, error::State{N,S}, rtol, atol, brevity) where {N,S}
    ratios = unrolled(Val(N)) do i
        before, after = value(x[i]), value(y[i])
        allowed = atol + rtol * larger(abs(before), abs(after))
        ratio = abs(value(error[i])) / allowed
        # A saturable rate looks alike far above and far below zero, so a step must land on zero to cross it.
        # Where rounding in the time allows no such landing, coming near will do.
        near = allowed + 1e-12 * brevity * (before - after)
        ratio = ratio + select(larger(near, allowed) < smaller(before, -after), typeof(ratio)(16.0 * N), typeof(ratio)(0.0))
        if S <: Jet
            whole = larger(magnitude(x[i]), magnitude(y[i]))
            ratio = larger(ratio, 0.1 * magnitude(error[i]) / (atol + rtol * whole))
        end
        ratio * ratio
    end
    return +(ratios...) * (1 / N)
end

"Try one step in every lane. Returns the lanes that have reached their span's end or failed, as bits."
@noinline function step!(stepper::LaneStepper{N,T,S,V}, rtol, atol) where {N,T,S,V}
    progress = stepper.progress
    span, elapsed, proposed, opening, attempts, limited, stiff_step = column(progress, 0, 1, Val(STIFF_STEP))
    is_last = span - elapsed <= 1.05 * proposed
    step = select(is_last, span - elapsed, proposed)
    x = column(stepper.amounts, 0, 1, Val(N))
    y, estimate, unstable = attempt!(stepper.method, stepper.scratch, stepper.segment, x, elapsed, step, rtol, atol)
    error = relative_error(x, y, estimate, rtol, atol, elapsed / step)
    accepted, finite = error <= 1.0, error < Inf
    set_column!(stepper.amounts, 0, 1, unrolled(i -> select(accepted, y[i], x[i]), Val(N)))
    if keeps_slopes(stepper.method)
        first, last = column(stepper.scratch, 0, 1, Val(N)), column(stepper.scratch, 0, 7, Val(N))
        set_column!(stepper.scratch, 0, 1, unrolled(i -> select(accepted, last[i], first[i]), Val(N)))
    end

    growth = select(finite, smaller(larger(0.9 * rough_root(error), V(0.05)), V(8.0)), V(0.05))
    # A step that was cut short by the span's end is no reason for a shorter next one.
    next = select(is_last & (1.0 < growth), larger(proposed, step * growth), step * growth)
    opening = select(accepted & (opening < 0.0), next, opening)
    limited = select(accepted, select(unstable, limited + 1.0, larger(limited - 0.25, V(0.0))), limited)
    elapsed = select(accepted, elapsed + step, elapsed)

    code(failure) = V(Int(failure) + 1.0)
    stuck = (MAX_STEPS <= attempts) | (next <= 1e-15 * elapsed + 1e-30 * span)
    status = select(stuck, select(finite, code(STEP_LIMIT), code(NOT_FINITE)), V(0.0))
    status = select((LIMITED_STEPS < limited) & (next < stiff_step), code(STIFF), status)
    status = select(accepted & is_last, code(SOLVED), status)
    set_column!(progress, 0, 1, (span, elapsed, next, opening, attempts + 1.0, limited, stiff_step, status))
    return bits(0.0 < status)
end

"Give a lane its next span. Returns false if there is none."
@inline function fill_lane!(stepper::LaneStepper{N}, lane, batch::Batch, claim::Claim) where {N}
    playback, progress = @inbounds(stepper.playbacks[lane]), stepper.progress
    next_span!(playback, batch, claim) || return false
    for i in 1:N
        set_lane!(stepper.amounts, i, lane, @inbounds playback.amounts[i])
    end
    playback.reloaded && for i in eachindex(playback.segment.p)
        set_lane!(stepper.segment.p, i, lane, @inbounds playback.segment.p[i])
    end
    if keeps_slopes(stepper.method)
        # A single lane uses its own segment, which is where `explain` looks for what a function threw.
        segment = stepper.segment isa typeof(playback.segment) ? stepper.segment : playback.segment
        first = slopes(segment, amounts(playback), 0.0)
        unrolled(i -> set_lane!(stepper.scratch, i, lane, first[i]), Val(N))
    end
    span = value(playback.span)
    if playback.fresh
        set_lane!(progress, STEP, lane, span)
        set_lane!(progress, OPENING_STEP, lane, Inf)
        set_lane!(progress, LIMITED, lane, 0.0)
        set_lane!(progress, STIFF_STEP, lane, batch.handover * tape(playback).duration / STEPS_WORTH_MOVING)
    end
    if playback.jolted
        # One dose is much like another, so start as the one before did. A negative entry asks for this one's.
        opening = get_lane(progress, OPENING_STEP, lane)
        set_lane!(progress, STEP, lane, min(abs(opening), get_lane(progress, STEP, lane)))
        set_lane!(progress, OPENING_STEP, lane, -Inf)
    end
    playback.reloaded = playback.fresh = playback.jolted = false
    set_lane!(progress, SPAN, lane, span)
    set_lane!(progress, ELAPSED, lane, 0.0)
    set_lane!(progress, ATTEMPTS, lane, 0.0)
    return true
end

@inline function empty_lane!(stepper::LaneStepper{N}, lane, batch::Batch) where {N}
    playback = @inbounds stepper.playbacks[lane]
    for i in 1:N
        @inbounds playback.amounts[i] = get_lane(stepper.amounts, i, lane)
    end
    failure = Core.Intrinsics.bitcast(Failure, unsafe_trunc(Int64, get_lane(stepper.progress, STATUS, lane)) - 1)
    return end_span!(playback, batch, explain(failure, stepper.segment, batch))
end

@noinline function work!(stepper::LaneStepper, batch::Batch, claim::Claim)
    foreach(abandon!, stepper.playbacks)
    due, busy = (1 << length(stepper.playbacks)) - 1, 0
    while !is_cancelled(batch)
        while due != 0
            lane = trailing_zeros(due) + 1
            bit = due & -due
            busy & bit == 0 || empty_lane!(stepper, lane, batch)
            busy = fill_lane!(stepper, lane, batch, claim) ? busy | bit : busy & ~bit
            due ⊻= bit
        end
        busy == 0 && break
        due = step!(stepper, batch.rtol, batch.atol) & busy
    end
    return nothing
end
