# Sharing a batch's work among threads.

"A subject and a draw, both from 0, with derivatives in the directions that follow the first `skipped`."
struct Job
    subject::Int
    draw::Int
    skipped::Int
end

job_count(batch::Batch) = batch.subjects * batch.draws
@inline span_of(batch::Batch, job::Job) = unsafe_load(batch.spans, job.subject + 1)
@inline is_cancelled(batch::Batch) = batch.cancelled != C_NULL && unsafe_load(batch.cancelled, :monotonic) != 0

"One thread's block of jobs, `next:stop-1`. It takes another from `counter`, which all threads share."
mutable struct Claim
    const counter::Threads.Atomic{Int}
    const block::Int
    next::Int
    stop::Int
end

Claim(counter, threads, batch::Batch) = Claim(counter, max(cld(job_count(batch), 32 * threads), 1), 0, 0)

"The next job for this thread, or nothing."
@inline function next_job!(claim::Claim, batch::Batch)
    while !is_cancelled(batch)
        if claim.next == claim.stop
            claim.next = Threads.atomic_add!(claim.counter, claim.block)
            claim.stop = claim.next + claim.block
        end
        number = claim.next
        number < job_count(batch) || break
        claim.next += 1
        batch.only_stiff == 0 || unsafe_load(batch.failures, 2number + 1) == Int64(STIFF) || continue
        return Job(divrem(number, batch.draws)..., 0)
    end
    return nothing
end

"The same job in the directions that the number type `T` has not yet carried, or nothing."
@inline function next_pass(::Type{T}, batch::Batch, job::Job) where {T}
    skipped = job.skipped + width(T)
    return width(T) > 0 && skipped < batch.directions ? Job(job.subject, job.draw, skipped) : nothing
end

"The value of an input at a record, seeded in the job's directions."
@inline function read_input(::Type{T}, input::Input, job::Job, record) where {T}
    group = input.groups == C_NULL ? 0 : unsafe_load(input.groups, record + 1)
    position = job.subject * input.subject_stride + job.draw * input.draw_stride +
               record * input.record_stride + group * input.group_stride
    slot = input.direction < 0 || group < 0 ? 0 : input.direction + group - job.skipped + 1
    return seeded(T, unsafe_load(input.values, position + 1), slot)
end

"""
Read the inputs that apply on the way to `record` (`arriving`) or at it, and return whether any changed.
Only at a subject's `first` record are the constant ones read.
"""
@noinline function read_inputs!(inputs::Vector{T}, batch, job, record, first, arriving) where {T}
    changed = first
    @inbounds for i in eachindex(inputs)
        input = unsafe_load(batch.inputs, i)
        first || input.variation != CONSTANT || continue
        source = arriving && input.variation == PREVIOUS_VALUE ? record - 1 : record
        latest = read_input(T, input, job, source)
        changed = changed || !vanishes(latest - inputs[i])
        inputs[i] = latest
    end
    return changed
end

"Store a prediction and its derivatives in the job's directions."
@inline function write_output(batch::Batch, job::Job, output, prediction::T) where {T}
    position = output * batch.draws + job.draw
    unsafe_store!(batch.predictions, value(prediction), position + 1)
    for slot in 1:min(width(T), batch.directions - job.skipped)
        unsafe_store!(batch.jacobian, prediction.partials[slot], position * batch.directions + job.skipped + slot)
    end
end

"Store how a job ended, and at which record (from 0; -1 if it was solved)."
@inline function write_outcome(batch::Batch, job::Job, failure::Failure, record)
    number = job.subject * batch.draws + job.draw
    unsafe_store!(batch.failures, Int64(failure), 2number + 1)
    unsafe_store!(batch.failures, record, 2number + 2)
    return nothing
end
