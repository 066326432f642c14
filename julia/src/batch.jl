# Solving a batch, with its jobs spread over threads.

# Waking a thread costs about as much as walking this many records exactly.
const RECORDS_PER_THREAD = 1000

"Exact propagation, for a LinearModel."
struct Propagation end

"`worker(T, model, method)`: all that one thread needs to solve jobs by `work!`, in the number type `T`."
worker(::Type{T}, model::LinearModel, ::Propagation) where {T} = Driver{T}(Exact{T}(model))

"How many threads would be worth waking, for this type of worker."
function useful_threads(::Type{<:Driver}, batch::Batch)
    records = 0
    for subject in 1:batch.subjects
        span = unsafe_load(batch.spans, subject)
        records += span.stop - span.first
    end
    return records * batch.draws ÷ RECORDS_PER_THREAD
end

@noinline function work!(driver::Driver{N,T}, batch::Batch, claim::Claim) where {N,T}
    job = next_job!(claim, batch)
    while job !== nothing
        row = walk!(driver, batch, job)
        write_outcome(batch, job, driver.stepper.failure, row)
        job = row < 0 ? next_pass(T, batch, job) : nothing
        job === nothing && (job = next_job!(claim, batch))
    end
    return nothing
end

"A model and a method, with a worker for each thread in the number type `T`."
struct Kernel{T,M<:Model,Method}
    model::M
    method::Method
    workers::Vector{Any}
end

Kernel{T}(model::M, method::Method) where {T,M,Method} = Kernel{T,M,Method}(model, method, [])

@noinline new_worker(kernel::Kernel{T}) where {T} = worker(T, kernel.model, kernel.method)

"Solve `batch`. No result depends on the number of threads, since jobs share nothing."
function solve!(kernel::Kernel{T,M,Method}, batch::Batch) where {T,M,Method}
    isempty(kernel.workers) && push!(kernel.workers, new_worker(kernel))
    # Telling the compiler the type has it compile the worker's methods with the kernel.
    first = kernel.workers[1]::Base.promote_op(worker, Type{T}, M, Method)
    threads = clamp(useful_threads(typeof(first), batch), 1, min(batch.threads, Threads.nthreads()))
    threads == 1 && return work!(first, batch, Claim(Threads.Atomic{Int}(0), 1, batch))
    return work_together!(kernel, threads, batch)
end

"Set the first `threads` workers to work. This is compiled once for every model."
@noinline function work_together!(@nospecialize(kernel::Kernel), threads::Int, batch::Batch)
    workers, counter, held = kernel.workers, Threads.Atomic{Int}(0), Ref{Any}(kernel)
    while length(workers) < threads
        push!(workers, nothing)
    end
    function work(thread)
        # Workers made by one thread would lie side by side, and each write would cost the other its cache line.
        workers[thread] === nothing && (workers[thread] = Base.invokelatest(new_worker, held[]))
        return Base.invokelatest(work!, workers[thread], batch, Claim(counter, threads, batch))
    end
    helpers = [Threads.@spawn work(thread) for thread in 2:threads]
    try
        work(1)
    finally
        # Even after an error, no thread may go on writing once the caller has its memory back.
        foreach(Base._wait, helpers)
    end
    foreach(wait, helpers)
    return nothing
end

"`solve!` for a caller in C, which an exception must not reach. Returns whether it ran to the end."
function try_solve!(solve::F, pointer::Ptr{Batch}) where {F}
    batch = unsafe_load(pointer)
    try
        solve(batch)
        return true
    catch exception
        report(batch, exception, catch_backtrace())
        return false
    end
end

"Solve with the function that the batch points to, which is compiled when first seen. `make` gives its Kernel."
function solve_handed!(make, kernels::IdDict, batch::Batch)
    f! = (unsafe_pointer_to_objref(batch.system)::Base.RefValue{Any})[]
    return Base.invokelatest(solve!, get!(() -> Base.invokelatest(make, f!), kernels, f!), batch)
end
