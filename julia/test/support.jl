"Three states. Its inputs are K by columns, then the lag, bioavailability, duration and production."
struct Dense <: LinearModel{3,Tuple((i, j) for j in 1:3 for i in 1:3)} end

PySciML.sizes(::Dense) = (13, 13)
PySciML.starts_off(::Dense) = (false, false, false)
PySciML.constants!(q, ::Dense, p) = copyto!(q, p)
PySciML.rate_matrix!(K, ::Dense, q) = copyto!(K, 1, q, 1, 9)
PySciML.production(::Dense, q) = (q[13], zero(q[1]), zero(q[1]))
PySciML.initial(::Dense, q) = (zero(q[1]), zero(q[1]), zero(q[1]))
PySciML.dosing(::Dense, q, compartment) = (q[10], q[11], q[12], one(q[1]))
PySciML.observe(::Dense, q, x, time, endpoint) = x[endpoint]

inputs(K; lag=0, bioavailability=1, duration=1, production=0) =
    Float64[vec(K); lag; bioavailability; duration; production]

partial(x::Dual, slot) = x.partials[slot].value

dose(time, amount=100; rate=0, interval=0, additional=0, steady=0, reset=false) =
    PySciML.Record(time, amount, rate, 0, interval, additional, 1, 0, reset, true, steady, 0)
sample(time; switch=0) = PySciML.Record(time, 0, 0, 0, 0, 0, 1, 1, false, false, 0, switch)

"Call `action` with a batch of one subject, and return what it left in the batch's arrays."
function with_batch(action, records, p; directions=0, draws=1, threads=1)
    count = sum(record -> record.endpoint > 0, records)
    predictions, jacobian = zeros(draws, count), zeros(directions, draws, count)
    failures = zeros(Int64, 2, draws)
    spans = [PySciML.Span(0, length(records), 0)]
    GC.@preserve records p spans predictions jacobian failures begin
        views = [PySciML.Input(pointer(p, i), 0, 0, 0, 0, C_NULL, i - 1, PySciML.CONSTANT) for i in eachindex(p)]
        arrays = (records, spans, views, predictions, jacobian, failures)
        GC.@preserve views action(PySciML.Batch(map(pointer, arrays)..., 1, draws, directions, threads))
    end
    return (; predictions, jacobian, failure=PySciML.Failure(failures[1]), record=failures[2])
end

solve(T, records, p; options...) =
    with_batch(batch -> PySciML.solve!(PySciML.Kernel{T}(Dense()), batch), records, p; options...)
