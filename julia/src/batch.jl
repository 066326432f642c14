# Solving a batch: each subject's rows in order, and subjects spread over threads.

# Waking a thread costs about as much as walking this many records.
const RECORDS_PER_THREAD = 1000

"""
Read the inputs that apply on the way to `record` (`arriving`) or at it, and return whether any changed.
Only at a subject's `first` record are the constant ones read.
"""
@noinline function load_inputs!(driver::Driver{N,T}, batch, subject, draw, record, skipped; first, arriving) where {N,T}
    changed = first
    @inbounds for i in eachindex(driver.inputs)
        input = unsafe_load(batch.inputs, i)
        first || input.variation != CONSTANT || continue
        source = arriving && input.variation == PREVIOUS_VALUE ? record - 1 : record
        latest = read_input(T, input, subject, draw, source, skipped)
        changed = changed || !vanishes(latest - driver.inputs[i])
        driver.inputs[i] = latest
    end
    changed && constants!(driver.constants, driver.stepper.model, driver.inputs)
    return changed
end

"Walk one subject's records. Returns the record (from 0) at which the stepper failed, or -1."
function walk!(driver::Driver{N,T}, batch::Batch, span::Span, subject, draw, skipped, varies) where {N,T}
    stepper = driver.stepper
    stepper.failure = SOLVED
    output = span.output
    for row in span.first:(span.stop - 1)
        record = unsafe_load(batch.records, row + 1)
        first = row == span.first
        if first || record.reset
            load_inputs!(driver, batch, subject, draw, row, skipped; first, arriving=false)
            reset!(driver, record.time)
        else
            changes(arriving) = varies && load_inputs!(driver, batch, subject, draw, row, skipped; first, arriving)
            changes(true) && update_equations!(driver)
            run_until!(driver, record.time)
            changes(false) && update_equations!(driver)
        end
        record.dose && dose!(driver, record)
        all_finite(amounts(stepper)) || fail!(stepper, NOT_FINITE)
        if record.endpoint > 0
            prediction = observe(stepper.model, driver.constants, stepper.amounts, record.time, record.endpoint)
            isfinite(prediction) || fail!(stepper, NOT_FINITE)
            write_output(batch, output, draw, skipped, prediction)
            output += 1
        end
        record.switch != 0 && switch_row!(driver, record)
        stepper.failure == SOLVED || return row
    end
    return -1
end

"Solve jobs, each a subject and a draw, in blocks claimed from `counter` until none is left."
@noinline function work!(driver::Driver{N,T}, batch::Batch, counter, block) where {N,T}
    varies = any(i -> unsafe_load(batch.inputs, i).variation != CONSTANT, eachindex(driver.inputs))
    jobs = batch.subjects * batch.draws
    while (claimed = Threads.atomic_add!(counter, block)) < jobs
        for job in claimed:(min(claimed + block, jobs) - 1)
            subject, draw = divrem(job, batch.draws)
            span = unsafe_load(batch.spans, subject + 1)
            failed = -1
            for skipped in 0:max(width(T), 1):max(batch.directions - 1, 0)
                failed = walk!(driver, batch, span, subject, draw, skipped, varies)
                failed < 0 || break
            end
            unsafe_store!(batch.failures, Int64(driver.stepper.failure), 2job + 1)
            unsafe_store!(batch.failures, failed, 2job + 2)
        end
    end
    return nothing
end

"A model with a driver for each thread, in the number type `T`."
struct Kernel{T,M,D}
    model::M
    drivers::Vector{D}
end

function Kernel{T}(model::M) where {T,N,M<:LinearModel{N}}
    D = Driver{N,T,Exact{N,T,M}}
    return Kernel{T,M,D}(model, D[])
end

"Solve `batch`. No result depends on the number of threads, since jobs share nothing."
function solve!(kernel::Kernel{T}, batch::Batch) where {T}
    records = 0
    for subject in 1:batch.subjects
        span = unsafe_load(batch.spans, subject)
        records += span.stop - span.first
    end
    threads = clamp(records * batch.draws ÷ RECORDS_PER_THREAD, 1, min(batch.threads, Threads.nthreads()))
    while length(kernel.drivers) < threads
        push!(kernel.drivers, Driver{T}(kernel.model))
    end
    counter = Threads.Atomic{Int}(0)
    block = cld(batch.subjects * batch.draws, 32 * threads)
    helpers = Task[]
    for thread in 2:threads
        push!(helpers, Threads.@spawn work!(kernel.drivers[thread], batch, counter, block))
    end
    work!(kernel.drivers[1], batch, counter, block)
    foreach(wait, helpers)
    return nothing
end

"`solve!` for a caller in C, which an exception must not reach. Returns whether it ran to the end."
function try_solve!(kernel::Kernel, batch::Ptr{Batch})
    try
        solve!(kernel, unsafe_load(batch))
        return true
    catch exception
        Base.invokelatest(showerror, stderr, exception)
        return false
    end
end
