# Dosing a SciML-style function from Julia, without Python.

"""
    Dose(time, amount; compartment=1, rate=0, interval=0, additional=0, steady=false)

A bolus or, with a `rate`, an infusion, which is repeated `additional` times at each `interval`. With `steady`,
it has been given at that interval for ever.
"""
struct Dose
    record::Record
end

function Dose(time, amount; compartment=1, rate=0, interval=0, additional=0, steady=false)
    all(isfinite, (time, amount, rate, interval)) && min(amount, rate, interval, additional, compartment - 1) >= 0 ||
        throw(ArgumentError("A dose takes finite numbers, none negative but its time, and a compartment from 1."))
    interval > 0 || !(steady || additional > 0) || throw(ArgumentError("Repeated doses need an interval."))
    return Dose(Record(time, amount, rate, 0, interval, additional, compartment, 0, false, true, steady, 0))
end

"Its inputs are `p` and then the initial amounts. Each endpoint is an amount."
struct PlainModel{N,F} <: FunctionModel{N}
    f!::F
    parameters::Int
    sinks::NTuple{N,Bool}
end

sizes(model::PlainModel{N}) where {N} = (model.parameters + N, model.parameters + N)
rate_constants(model::PlainModel) = model.parameters
constants!(q, ::PlainModel, p) = copyto!(q, p)
initial(model::PlainModel{N}, q) where {N} = column(q, model.parameters, 1, Val(N))
starts_off(::PlainModel{N}) where {N} = ntuple(_ -> false, Val(N))
sinks(model::PlainModel) = model.sinks
dosing(::PlainModel, q::Vector{T}, compartment) where {T} = (zero(T), one(T), one(T), one(T))
observe(::PlainModel, q, x, clock, endpoint) = x[endpoint]

"""
    simulate(f!, u0, p, doses, times; method=nothing, rtol=$RTOL, atol=$ATOL, derivatives=false, sinks=())

Solve `f!(du, u, p, t)` from `u0` under `doses`, and return `(; amounts, derivatives)` at the rising `times`:
`amounts[state, time]` and, if asked for, `derivatives[state, time, parameter]`.

The solve starts at 0, or at the first dose or time if that is earlier. A dose comes before a sample at its time.
`method` is `Explicit()`, `Rosenbrock()`, or an OrdinaryDiffEq algorithm; by default it is explicit unless the
equations prove stiff. `sinks` lists the states that only collect, which a steady state leaves out.
"""
function simulate(f!, u0, p, doses, times; method=nothing, rtol=RTOL, atol=ATOL, derivatives=false, sinks=())
    n = length(u0)
    issorted(times) && all(isfinite, times) || throw(ArgumentError("The times must be finite and rising."))
    all(dose -> dose.record.compartment <= n, doses) || throw(ArgumentError("There are only $n compartments."))
    records = Record[[dose.record for dose in doses]; [sample_record(time, state) for time in times for state in 1:n]]
    sort!(records; by=record -> record.time, alg=MergeSort)
    pushfirst!(records, sample_record(minimum(record -> record.time, records; init=0.0), 0))

    model = PlainModel(f!, length(p), ntuple(in(sinks), n))
    directions = derivatives ? length(p) : 0
    T = directions == 0 ? Float64 : Dual{4}
    result = with_subject(records, Float64[p...; u0...], directions; rtol, atol) do batch
        solve!(Kernel{T}(model, something(method, Explicit())), batch(handover=method === nothing))
        method === nothing && solve!(Kernel{T}(model, Rosenbrock()), batch(only_stiff=true))
    end
    if result.failure != SOLVED
        error("The solve failed by time $(records[result.record + 1].time): $(result.failure). $(result.message)")
    end
    amounts = reshape(result.predictions, n, length(times))
    jacobian = permutedims(reshape(result.jacobian, directions, n, length(times)), (2, 3, 1))
    return (; amounts, derivatives=derivatives ? jacobian : nothing)
end

"""
Call `action` with a function that makes a Batch of one subject, whose first `directions` inputs have derivatives.
Return what it left in the batch's arrays.
"""
function with_subject(action, records, inputs, directions; draws=1, options...)
    count = sum(record -> record.endpoint > 0, records)
    predictions, jacobian = zeros(draws, count), zeros(directions, draws, count)
    failures, message, spans = zeros(Int64, 2, draws), zeros(UInt8, MESSAGE_BYTES), [Span(0, length(records), 0)]
    views = [Input(pointer(inputs, i), 0, 0, 0, 0, C_NULL, i <= directions ? i - 1 : -1, CONSTANT) for i in eachindex(inputs)]
    arrays = (; records, spans, inputs=views, predictions, jacobian, failures, message)
    GC.@preserve inputs arrays begin
        action((; more...) -> Batch(; map(pointer, arrays)..., subjects=1, draws, directions, options..., more...))
    end
    text = String(message[1:(findfirst(iszero, message) - 1)])
    return (; predictions, jacobian, failure=Failure(failures[1]), record=failures[2], message=text)
end
