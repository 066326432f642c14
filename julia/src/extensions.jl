# What the package extensions in ext/ build on.

"Gradients by SciMLSensitivity's adjoints, of a solve by an OrdinaryDiffEq `algorithm`. See `Batch.cotangents`."
struct Adjoint{Algorithm}
    algorithm::Algorithm
end

"`pull_amounts(model, q, x, clock, λ)`: the tuple of derivatives of `λ ⋅ rates` in `x`."
function pull_amounts end

"`pull_constants!(out, model, q, x, clock, λ)`: those in the rate constants, and return those in the two times."
function pull_constants! end

function worker(::Type, ::Model, method)
    throw(ArgumentError("""
        $(nameof(typeof(method))) is not a method for this model. \
        An OrdinaryDiffEq algorithm also needs `using ForwardDiff, OrdinaryDiffEqRosenbrock, StaticArrays`."""))
end

"Solve one made-up subject, so that precompiling sees the calls that inference cannot follow."
function rehearse((; model, method)::Kernel{T}) where {T}
    kernel = Kernel{T}(model, method)
    records = [sample_record(time, 1) for time in (0.0, 1e-3, 2e-3)]
    cotangents = ones(length(records))
    GC.@preserve cotangents with_subject(records, ones(first(sizes(kernel.model))), width(T)) do batch
        # A modeller's function may refuse these inputs, which is no fault of the kernel.
        rehearsal = Ref(batch(cotangents=pointer(cotangents)))
        GC.@preserve rehearsal try_solve!(batch -> solve!(kernel, batch), Base.unsafe_convert(Ptr{Batch}, rehearsal))
    end
    return nothing
end
