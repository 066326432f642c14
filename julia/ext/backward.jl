# The adjoint of one span. SciMLSensitivity takes a minute to compile, so nothing here depends on the model:
# it is compiled once with this extension, and calls each model's equations through `Ref{Any}`.

# The way back counts as stiff once an explicit method needs this many steps, and so many for each forward one.
const EXPLICIT_STEPS, EXPLICIT_STEPS_PER_STEP = 200, 4

hide(theirs, f=Ref{Any}(theirs)) = (out, u, p, t) -> (f[](out, u, p, t); nothing)
hide_product(theirs, f=Ref{Any}(theirs)) = (out, λ, u, p, t) -> (f[](out, λ, u, p, t); nothing)

function opaque((; f!, jac, tgrad); options...)
    return ODEFunction{true,SciMLBase.FullSpecialize}(hide(f!); jac=hide(jac), tgrad=hide(tgrad), options...)
end

function opaque(functions, vjp, vjp_p, n)
    return opaque(functions; vjp=hide_product(vjp), vjp_p=hide_product(vjp_p), jac_prototype=zeros(n, n))
end

function solve_span(equations, gauge::Gauge, algorithm, start, span, parameters; dense)
    problem = ODEProblem{true}(equations, start, (0.0, span), parameters)
    return SciMLBase.solve(problem, algorithm; dense, save_everystep=dense, controls(gauge)...)
end

# InterpolatingAdjoint holds the gradient itself to the tolerance, but an implicit step must then factorise a matrix
# with a row for each parameter. GaussAdjoint need not, but it replays one ReverseDiff tape and so misses branches.
function adjoints(equations)
    SciMLBase.has_vjp(equations) && return InterpolatingAdjoint(autojacvec=false), GaussAdjoint(autojacvec=false)
    return ntuple(_ -> InterpolatingAdjoint(autojacvec=ReverseDiffVJP()), 2)
end

"The derivatives of `λ ⋅ solution(end)` in the first amounts and in the parameters, or nothing."
function pull_back(solution, λ, batch::Batch; budget=EXPLICIT_STEPS + EXPLICIT_STEPS_PER_STEP * length(solution.t))
    solution.retcode == ReturnCode.Success || return nothing
    plain, stiff = adjoints(solution.prob.f)
    pulled = solve_back(solution, λ, batch, Tsit5(), plain; maxiters=budget)
    pulled === nothing || return pulled
    # Stopping where the forward solve did lets the quadrature follow the amounts as well as `λ`.
    implicit = Rodas5P(autodiff=AutoFiniteDiff())
    return solve_back(solution, λ, batch, implicit, stiff; maxiters=Int(10MAX_STEPS), tstops=solution.t)
end

function solve_back(solution, λ, batch::Batch, algorithm, sensealg; options...)
    scale, arrived = maximum(abs, λ), Ref(false)
    # The backward solve's return code is dropped, so a loss of zero at the start tells whether it got there.
    dgdu_discrete(out, u, p, t, i) = (arrived[] = i == 1; out .= (i == 2) .* λ ./ scale; nothing)
    # An error in `λ` counts for as much as the amounts that it multiplies.
    abstol = min(batch.atol / maximum(u -> maximum(abs, u), solution.u), 1e-3 * batch.rtol)
    pulled = adjoint_sensitivities(
        solution, algorithm; t=[0.0, last(solution.t)], dgdu_discrete, sensealg, reltol=batch.rtol, abstol,
        verbose=SILENT, unstable_check=(dt, u, p, t) -> is_cancelled(batch), options...,
    )
    return arrived[] ? map(part -> scale .* collect(Float64, vec(part))::Vector{Float64}, pulled) : nothing
end

@compile_workload let
    f!(du, u, p, t) = (du[1] = -p[1] * u[1])
    jac(J, u, p, t) = (J[1] = -p[1])
    tgrad(dT, u, p, t) = (dT[1] = 0)
    vjp(out, λ, u, p, t) = (out[1] = -p[1] * λ[1])
    vjp_p(out, λ, u, p, t) = (out[1] = -u[1] * λ[1])
    decay = (; f!, jac, tgrad)
    batch = Batch(subjects=0, draws=0, directions=0)
    for equations in (opaque(decay), opaque(decay, vjp, vjp_p, 1))
        solution = solve_span(equations, Gauge(batch), AutoTsit5(Rodas5P()), [1.0], 1.0, [1.0]; dense=true)
        pull_back(solution, [1.0], batch; budget=1)
    end
end
