# The memory that Python shares with Julia. pysciml/data/schedule.py and
# pysciml/solvers/julia/engine.py lay out the same fields.

"One data row. Compartments and endpoints count from 1, and 0 means none."
struct Record
    time::Float64
    amount::Float64
    rate::Float64       # 0 for a bolus, -1 for a modelled rate, -2 for a duration
    duration::Float64   # for a rate of -2: the duration, or 0 for the model's
    interval::Float64
    additional::Int32
    compartment::Int32
    endpoint::Int32
    reset::Bool
    dose::Bool
    steady::Int8
    switch::Int8        # -1 empties the compartment and turns it off, 1 turns it on
end

"A row that only observes `endpoint` or, with 0, does nothing."
sample_record(time, endpoint) = Record(time, 0, 0, 0, 0, 0, 0, endpoint, false, false, 0, 0)

const RTOL, ATOL = 1e-6, 1e-9

@enum Variation::Int64 CONSTANT NEXT_VALUE PREVIOUS_VALUE

"A strided view of one parameter or covariate. Strides count elements; positions count from 0."
struct Input
    values::Ptr{Float64}
    subject_stride::Int
    draw_stride::Int
    record_stride::Int
    group_stride::Int
    groups::Ptr{Int64}  # per record, or NULL: the occasion, each with a direction of its own
    direction::Int      # the first of its columns in the Jacobian, or -1
    variation::Variation
end

"The records `first:stop-1` (from 0) of one subject, whose predictions start at `output`."
struct Span
    first::Int
    stop::Int
    output::Int
end

"Every subject, to be solved once for each draw of its inputs. Arrays are row-major."
Base.@kwdef struct Batch
    records::Ptr{Record} = C_NULL
    spans::Ptr{Span} = C_NULL
    inputs::Ptr{Input} = C_NULL
    predictions::Ptr{Float64} = C_NULL  # [observation, draw]
    jacobian::Ptr{Float64} = C_NULL     # [observation, draw, direction]
    failures::Ptr{Int64} = C_NULL       # [subject, draw, (Failure, record)]
    message::Ptr{UInt8} = C_NULL        # MESSAGE_BYTES for the text of an exception
    subjects::Int
    draws::Int
    directions::Int
    threads::Int = 1
    rtol::Float64 = RTOL
    atol::Float64 = ATOL
    handover::Int = 0          # 1 to stop a job as STIFF once it proves so
    only_stiff::Int = 0        # 1 to solve just the jobs that were stopped as STIFF
    cancelled::Ptr{Int64} = C_NULL  # set from another thread to end the solve
    system::Ptr{Cvoid} = C_NULL     # a Ref{Any} to a modeller's function
    cotangents::Ptr{Float64} = C_NULL  # [observation, draw], for an Adjoint: `jacobian` is then [subject, draw, direction]
end

"Why a solve stopped. pysciml/solvers/interface.py has the messages, in this order."
@enum Failure::Int64 begin
    SOLVED
    NOT_FINITE
    NEGATIVE_LAG
    NEGATIVE_BIOAVAILABILITY
    BAD_INFUSION
    NO_STEADY_STATE
    TOO_FAST
    TOO_MANY_CYCLES
    STEP_LIMIT
    STIFF
    OUT_OF_DOMAIN
end
