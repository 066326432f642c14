# Every model's kernel is compiled apart. What they all share is compiled here, once: the generators of the
# vector instructions, and all that does not depend on the model.

"A model for the generators of sparse products to rehearse on."
struct Rehearsal <: LinearModel{2,((1, 1), (2, 1))} end

if ccall(:jl_generating_output, Cint, ()) == 1
    for S in (Float64, Dual{4}, Dual{8}, Pack{8}, Pack{16}, Jet{8,32}, Jet{8,64})
        x = aligned_zeros(S, 2)[1] + 1.0
        y = select((value(x) < 2.0) & !(value(x) <= 0.0) | (value(x) == 1.0), muladd(x, x, -x) / x, x - x * 2.0 * value(x))
        bits(rough_root(magnitude(y)) < 1.0)
    end
    for T in (Float64, Dual{4}, Dual{8})
        precompile(Search{T}, (Int,))
        precompile(continue_search!, (Search{T}, Vector{T}, Vector{Bool}, Float64, Float64))
        precompile(prescribe!, (Train{T}, Record, T, T, T, T))
        precompile(push!, (Vector{T}, T))
        precompile(push!, (Vector{Train{T}}, Train{T}))
        precompile(aligned_zeros, (Type{T}, Int))
        precompile(read_inputs!, (Vector{T}, Batch, Job, Int, Bool, Bool))
    end
    precompile(push!, (Vector{Instruction}, Instruction))
    unrolled(identity, Val(2))
    precompile(work_together!, (Kernel, Int, Batch))
    let model = Rehearsal(), x = (1.0, 1.0), matrix = zeros(4)
        fill_columns!(model, matrix, 0) do _, shape
            add(rate_product(model, matrix, 0, x, shape), flow_product(model, matrix, 0, x, shape))
        end
    end
end
