"Any OrdinaryDiffEq algorithm as a method. It solves each span between two events, so a dose needs no callback."
module PySciMLDiffEqExt

using ConstructionBase: getproperties, setproperties
using OrdinaryDiffEqCore: OrdinaryDiffEqCore, IController
using OrdinaryDiffEqCore: OrdinaryDiffEqNewtonAdaptiveAlgorithm, OrdinaryDiffEqRosenbrockAdaptiveAlgorithm
using OrdinaryDiffEqRosenbrock: OrdinaryDiffEqRosenbrock, Rodas5P
using StaticArrays: StaticArrays, MVector, SArray, SMatrix, SVector, Size, StaticVector, similar_type
using PySciML: Failure, PlainModel, column, set_column!

include("flow.jl")
include("opaque.jl")
include("static.jl")
include("rosenbrock.jl")

# Beyond this many states, static vectors take long to compile.
const MOST_STATIC = 7

struct Stepper{Algorithm,P<:Playback}
    algorithm::Algorithm
    playback::P
end

function PySciML.worker(::Type{T}, model::Model, algorithm::SciMLBase.AbstractODEAlgorithm) where {T}
    return Stepper(algorithm, Playback{T}(model))
end

PySciML.useful_threads(::Type{<:Stepper}, batch::Batch) = job_count(batch) ÷ 2

# The default controller damps swings that a Rosenbrock method does not have, and takes two thirds more steps.
tuning(algorithm::OrdinaryDiffEqRosenbrockAdaptiveAlgorithm) = (; controller=IController(algorithm; qsteady_max=1))
tuning(algorithm) = (;)

# At one tolerance a BDF method errs several times more than the others, and a steady state magnifies a cycle's
# error by the cycles that it takes to reach.
function settling(::OrdinaryDiffEqNewtonAdaptiveAlgorithm, searching::Bool, batch::Batch)
    factor = clamp(1e-13 / batch.rtol, searching ? 1e-3 : 0.1, 1.0)
    return (; reltol=factor * batch.rtol, abstol=factor * batch.atol)
end
settling(algorithm, searching, batch) = (;)

@noinline function PySciML.work!((; algorithm, playback)::Stepper, batch::Batch, claim::Claim)
    course = Course(algorithm, flow_of(playback.segment, batch), playback.amounts)
    PySciML.abandon!(playback)
    while PySciML.next_span!(playback, batch, claim)
        failure = cross!(course, value(playback.span), playback.fresh, playback.jolted, playback.settling)
        playback.fresh = playback.jolted = false
        end_span!(playback, batch, explain(failure, playback.segment, batch))
    end
    return nothing
end

# Calling the equations through pointers costs a step with derivatives nothing, but one without them a sixth.
flow_of(segment::Segment{<:Model,Vector{Float64}}, batch) = Flow(segment, batch)
flow_of(segment::Segment, batch) = opaque_flow(segment, batch)

"A solver and the amounts that it moves. From here on only the flow knows the model."
mutable struct Course{Algorithm,N,T,S}
    const algorithm::Algorithm
    const flow::Flow{N,T,S}
    const amounts::Vector{T}
    const equations::Any
    integrator::Any
end

# An ODEFunction inspects its functions' methods when it is made, which takes a tenth as long as a subject's solve.
@noinline function Course(algorithm, flow::Flow{N}, amounts) where {N}
    f, jac, tgrad = N <= MOST_STATIC ? returning(flow) : mutating(flow)
    equations = ODEFunction{(N > MOST_STATIC),SciMLBase.FullSpecialize}(f; jac, tgrad)
    return Course(algorithm, flow, amounts, equations, nothing)
end

"Move the amounts on by `span`, and return how that ended."
@noinline function cross!(course::Course, span::Float64, fresh::Bool, jolted::Bool, searching::Bool)
    # `reinit!` keeps a Jacobian and a verdict on stiffness, which would tie a job to the one before it.
    fresh && (course.integrator = new_integrator(course.equations, course, span, searching))
    return follow!(course.integrator, course, span, fresh, jolted)::Failure
end

function new_integrator(equations, course::Course, span, searching)
    (; algorithm, flow) = course
    flow.gauge.step = FIRST_STEP
    return SciMLBase.init(
        ODEProblem(equations, start(course), (0.0, span)), algorithm;
        save_everystep=false, save_start=false, save_end=false, dtmax=Inf,
        controls(flow.gauge)..., tuning(algorithm)..., settling(algorithm, searching, flow.gauge.batch)...,
    )
end

function start((; amounts)::Course{A,N}) where {A,N}
    return N <= MOST_STATIC ? static(column(amounts, 0, 1, Val(N))) : map(outward, amounts)
end

function follow!(integrator, course::Course, span, fresh, jolted)
    if !fresh
        proposed = SciMLBase.get_proposed_dt(integrator)
        SciMLBase.reinit!(integrator, start(course); t0=0.0, tf=span, reset_dt=jolted)
        jolted || (integrator.dt = min(proposed, 10span))
    end
    SciMLBase.solve!(integrator)
    set_column!(course.amounts, 0, 1, state(course.flow, integrator.u))
    return outcome(course.flow, integrator.sol, integrator.u)
end

"The precompile workload of `algorithm` for every model of `n` states, in the dual number type `T`."
function rehearse(algorithm, ::Type{T}, n) where {T}
    segment = Segment{T}(PlainModel((du, u, p, t) -> map!(-, du, u), 0, ntuple(_ -> false, n)))
    fill!(segment.p, one(T))
    batch = Batch(subjects=0, draws=0, directions=0)
    course = Course(algorithm, opaque_flow(segment, batch), ones(T, n))
    for (fresh, jolted) in ((true, true), (false, true), (false, false))
        Base.inferencebarrier(cross!)(course, 0.1, fresh, jolted, false)
    end
    return nothing
end

end
