"""
Gradients by SciMLSensitivity's adjoints, one span at a time.

Between two spans lie only doses, resets and samples, which the core's dual numbers differentiate cheaply. So a
job's tape is played with each span's result taken as given: once for the derivatives in the amounts that the
span before left, and once for those in the inputs. The adjoints then join these pieces, from the last span back.
"""
module PySciMLAdjointExt

using ADTypes: AutoFiniteDiff
using OrdinaryDiffEqRosenbrock: Rodas5P
using OrdinaryDiffEqTsit5: AutoTsit5, Tsit5
using SciMLSensitivity: GaussAdjoint, InterpolatingAdjoint, ReverseDiffVJP, adjoint_sensitivities
using PySciML: Adjoint, Failure, FunctionModel, Input, Job, Span, SymbolicModel
using PySciML: clock, clock_offset, inflow_offset, is_on, rate_constants, seeded, width

include("flow.jl")
include("backward.jl")
include("products.jl")

"The derivative of entry `index` of a vector in one of the batch's directions."
struct Partial
    index::Int
    direction::Int
    slope::Float64
end

"One span of a job."
struct Leg
    p::Vector{Float64}         # the segment's parameters
    span::Float64
    row::Int
    output::Int                # how many samples come before it
    start::Vector{Float64}
    stop::Vector{Float64}
    kept::Vector{Float64}      # for each amount, 1 if `start` carries on from the span before and 0 if it was set
    amounts::Vector{Partial}   # of `start`
    constants::Vector{Partial} # of the segment's parameters
end

struct Reverser{Algorithm,P<:Playback}
    algorithm::Algorithm
    playback::P
end

PySciML.worker(::Type{T}, model::Model, method::Adjoint) where {T} = Reverser(method.algorithm, Playback{T}(model))
PySciML.useful_threads(::Type{<:Reverser}, batch::Batch) = job_count(batch)

@noinline function PySciML.work!(reverser::Reverser, batch::Batch, claim::Claim)
    model, moving = PySciML.tape(reverser.playback).model, Int[]
    flow = Flow(Segment{Float64}(model), batch)
    spans = (; flow, moving, equations=reversible(model, flow, moving), reverser.algorithm)
    while (job = PySciML.next_job!(claim, batch)) !== nothing
        (; first, stop, output) = PySciML.span_of(batch, job)
        samples = count(row -> unsafe_load(batch.records, row).endpoint > 0, (first + 1):stop)
        weights = [unsafe_load(batch.cotangents, (output + i - 1) * batch.draws + job.draw + 1) for i in 1:samples]
        gradient = zeros(batch.directions)
        failure, row = all(iszero, weights) ? (SOLVED, -1) : differentiate!(gradient, reverser.playback, spans, batch, job, weights)
        PySciML.write_outcome(batch, job, failure, row)
        for (i, total) in enumerate(gradient)
            unsafe_store!(batch.jacobian, total, (job.subject * batch.draws + job.draw) * batch.directions + i)
        end
    end
    return nothing
end

"Add the gradient of the job's predictions times `weights`. Returns how that went, and at which record."
function differentiate!(gradient, playback::Playback{N,T}, spans, batch, job, weights) where {N,T}
    legs = Leg[]
    by_amount, failure, row = replay(playback, batch, job, length(weights), N; seed_inputs=false) do number, skipped
        failure = skipped == 0 ? add_leg!(legs, spans, playback) : SOLVED
        for i in 1:N
            0 < i - skipped <= width(T) && (legs[number].kept[i] = playback.amounts[i].partials[i - skipped])
            playback.amounts[i] = seeded(T, legs[number].stop[i], i - skipped)
        end
        return failure
    end
    failure == SOLVED || return failure, row

    by_input, failure, row = replay(playback, batch, job, length(weights), batch.directions; seed_inputs=true) do number, skipped
        add_partials!(legs[number].amounts, playback.amounts, skipped)
        add_partials!(legs[number].constants, playback.segment.p, skipped)
        map!(T, playback.amounts, legs[number].stop)
        return SOLVED
    end
    failure == SOLVED || return failure, row
    for (sample, weight) in enumerate(weights)
        gradient .+= weight .* view(by_input, :, sample)
    end

    λ, latest = zeros(N), length(weights)
    for leg in Iterators.reverse(legs)
        for sample in (leg.output + 1):latest
            λ .+= weights[sample] .* view(by_amount, :, sample)
        end
        latest = leg.output
        all(iszero, λ) && continue
        pull_through!(gradient, λ, leg, spans) || return STEP_LIMIT, leg.row
        λ .*= leg.kept
    end
    return all(isfinite, gradient) ? (SOLVED, -1) : (NOT_FINITE, PySciML.span_of(batch, job).stop - 1)
end

"""
Play a job as a batch of its own, as often as `directions` need. `cross(number, skipped)` stands for the stepper.
Returns the samples' derivatives [direction, sample], how the job ended, and at which record.
"""
function replay(cross::F, playback::Playback{N,T}, batch::Batch, job::Job, samples, directions; seed_inputs) where {F,N,T}
    (; first, stop) = PySciML.span_of(batch, job)
    inputs = map(eachindex(playback.driver.inputs)) do i
        input = unsafe_load(batch.inputs, i)
        values = input.values + sizeof(Float64) * (job.subject * input.subject_stride + job.draw * input.draw_stride)
        direction = seed_inputs ? input.direction : -1
        Input(values, 0, 0, input.record_stride, input.group_stride, input.groups, direction, input.variation)
    end
    arrays = (;
        inputs, spans=[Span(first, stop, 0)], predictions=zeros(samples), jacobian=zeros(directions, samples),
        failures=zeros(Int64, 2),
    )
    GC.@preserve arrays for skipped in 0:width(T):(directions - 1)
        own = Batch(; map(pointer, arrays)..., batch.records, batch.message, batch.rtol, batch.atol, directions, subjects=1, draws=1)
        PySciML.start!(playback, own, Job(0, 0, skipped))
        number = 0
        while PySciML.play!(playback, own)
            failure = cross(number += 1, skipped)
            end_span!(playback, own, is_cancelled(batch) ? STEP_LIMIT : failure)
        end
        Failure(arrays.failures[1]) == SOLVED || break
    end
    return arrays.jacobian, Failure(arrays.failures[1]), arrays.failures[2]
end

function solve_leg(leg::Leg, (; flow, moving, equations, algorithm); dense)
    copyto!(flow.segment.p, leg.p)
    flow.gauge.step = FIRST_STEP
    return solve_span(equations, flow.gauge, algorithm, leg.start, leg.span, leg.p[moving]; dense)
end

"Solve the span that the playback stands at, and keep only its two ends."
function add_leg!(legs, spans, playback::Playback{N}) where {N}
    row = PySciML.tape(playback).instructions[playback.position].row
    p, start = map(value, playback.segment.p), map(value, playback.amounts)
    leg = Leg(p, value(playback.span), row, playback.output, start, zeros(N), zeros(N), Partial[], Partial[])
    push!(legs, leg)
    solution = solve_leg(leg, spans; dense=false)
    leg.stop .= last(solution.u)
    return explain(outcome(spans.flow, solution, leg.stop), spans.flow.segment, spans.flow.gauge.batch)
end

"Carry `λ` from a leg's end to its start, and add the leg's part of the gradient. Returns whether that worked."
function pull_through!(gradient, λ, leg::Leg, spans)
    (; flow, moving) = spans
    # SciMLSensitivity needs at least one parameter.
    push!(empty!(moving), inflow_offset(flow.segment.model) + 1)
    unique!(sort!(append!(moving, partial.index for partial in leg.constants)))
    pulled = pull_back(solve_leg(leg, spans; dense=true), λ, flow.gauge.batch)
    pulled === nothing && return false
    by_amount, by_constant = pulled::NTuple{2,Vector{Float64}}
    λ .= by_amount
    for (; index, direction, slope) in leg.amounts
        gradient[direction] += λ[index] * slope
    end
    for (; index, direction, slope) in leg.constants
        gradient[direction] += by_constant[searchsortedfirst(moving, index)] * slope
    end
    return true
end

function add_partials!(partials::Vector{Partial}, numbers::Vector{Dual{W}}, skipped) where {W}
    for (index, number) in enumerate(numbers)
        PySciML.bits(!(number.partials == 0.0)) == 0 && continue
        for slot in 1:W
            iszero(number.partials[slot]) || push!(partials, Partial(index, skipped + slot, number.partials[slot]))
        end
    end
    return nothing
end

end
