# A segment as a SciML problem. Both extensions include this file, since before Julia 1.11 neither can use the other.

using DiffEqBase: DiffEqBase
using ForwardDiff: ForwardDiff
using PrecompileTools: @compile_workload
using SciMLBase: SciMLBase, ODEFunction, ODEProblem, ReturnCode
using PySciML: PySciML, Batch, Claim, Dual, Jet, Model, Pack, Playback, Segment
using PySciML: MAX_STEPS, NOT_FINITE, SOLVED, STEP_LIMIT
using PySciML: amounts, end_span!, explain, is_cancelled, is_timed, job_count, linearise!, slopes, unrolled, value, zeros_like

const SILENT = DiffEqBase.DEVerbosity(DiffEqBase.SciMLLogging.None())
const FIRST_STEP = 1e-3

"Measures a solver's errors, and keeps what the equations and `outcome` need to know of its progress."
mutable struct Gauge <: Function
    const batch::Batch
    step::Float64  # the latest, which scales a Jacobian by differences
    finite::Bool   # whether the latest error was
end

Gauge(batch::Batch) = Gauge(batch, FIRST_STEP, true)

"The equations of a segment, in the core's number type `T`. Mutable, so that SciML's structs hold only a pointer."
mutable struct Flow{N,T,S}
    const segment::S
    const jacobian::Vector{T}
    const gauge::Gauge
end

function Flow(segment::Segment{<:Model{N},Vector{T}}, batch::Batch) where {N,T}
    return Flow{N,T,typeof(segment)}(segment, zeros(T, N * N), Gauge(batch))
end

# The solver carries ForwardDiff's duals. The equations are given the core's, as under every other method:
# ForwardDiff's compare their derivatives too, and have none for the root of an empty compartment.
const Tangent{W} = ForwardDiff.Dual{ForwardDiff.Tag{Flow,Float64},Float64,W}

@inline inward(x::Float64) = x
@inline function inward(x::Tangent{W}) where {W}
    return Jet(Pack{W}(ForwardDiff.value(x)), Pack(map(VecElement, ForwardDiff.partials(x).values)))
end
@inline outward(x::Float64) = x
@inline outward(x::Dual{W}) where {W} = Tangent{W}(value(x), ForwardDiff.Partials(unrolled(i -> x.partials[i], Val(W))))

@inline state(::Flow{N}, u) where {N} = unrolled(i -> inward(@inbounds u[i]), Val(N))

@inline flow_slopes(flow::Flow, u, t) = slopes(flow.segment, state(flow, u), t)

"Fill `flow.jacobian`, and return the derivative in time."
@inline function linearise_flow!(flow::Flow, u, t)
    return linearise!(flow.jacobian, flow.segment, state(flow, u), t, flow.gauge.step, flow.gauge.batch.atol)
end

@inline flow_drift(flow::Flow, u, t) = is_timed(flow.segment) ? linearise_flow!(flow, u, t) : zeros_like(state(flow, u))

@inline function store!(target, numbers)
    for i in eachindex(numbers)
        target[i] = outward(numbers[i])
    end
    return nothing
end

function mutating(flow::Flow)
    f!(du, u, p, t) = store!(du, flow_slopes(flow, u, t))
    jac(J, u, p, t) = (linearise_flow!(flow, u, t); store!(J, flow.jacobian))
    tgrad(dT, u, p, t) = store!(dT, flow_drift(flow, u, t))
    return (; f!, jac, tgrad)
end

# The lanes' measure of error. It holds values to the tolerance however large their derivatives are, and
# refuses a step across zero.
@inline function DiffEqBase.calculate_residuals(error::T, before::T, after::T, atol, rtol, gauge::Gauge, t) where {T<:Union{Float64,Tangent}}
    return T(sqrt(PySciML.relative_error((inward(before),), (inward(after),), (inward(error),), rtol, atol, t / gauge.step)))
end

@inline (::Gauge)(x::Number, t) = abs(ForwardDiff.value(x))

"The root mean square. A trial step may stray to where the equations have no value, so NaN only has it rejected."
@inline function (gauge::Gauge)(errors::AbstractArray, t)
    norm = sqrt(sum(x -> abs2(ForwardDiff.value(x)), errors) / length(errors))
    gauge.finite = isfinite(norm)
    return gauge.finite ? norm : 1e100
end

"The options of every forward solve."
function controls(gauge::Gauge)
    unstable_check(dt, u, p, t) = (gauge.step = dt; is_cancelled(gauge.batch))
    (; rtol, atol) = gauge.batch
    return (; reltol=rtol, abstol=atol, internalnorm=gauge, unstable_check, maxiters=Int(MAX_STEPS), verbose=SILENT)
end

"How a solve ended. A failed one has only a return code to show for it."
function outcome(flow::Flow, solution, u)
    finite = all(isfinite, u)
    solved = solution.retcode == ReturnCode.Success && finite
    limited = finite && flow.gauge.finite && solution.retcode != ReturnCode.DtNaN
    return solved ? SOLVED : limited ? STEP_LIMIT : NOT_FINITE
end
