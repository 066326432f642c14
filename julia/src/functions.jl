# The functions that model equations call. Outside its domain each gives NaN, which the driver
# reports with the subject and row, where Base would throw through the C boundary.

@inline chain(x::Dual{W}, result, slope) where {W} = Dual{W}(result, scaled(x.partials, slope))

exponential(x::Float64) = exp(x)
function exponential(x::Dual)
    result = exp(value(x))
    return chain(x, result, result)
end

logarithm(x::Float64) = x < 0 ? NaN : log(x)
logarithm(x::Dual) = chain(x, logarithm(value(x)), inv(value(x)))

power(x::Float64, p::Float64) = x < 0 && !isinteger(p) ? NaN : x^p

# An empty compartment under a Hill exponent below 1 has an infinite slope but does not move.
function power(x::Dual, p::Float64)
    result = power(value(x), p)
    return chain(x, result, iszero(value(x)) ? Float64(isone(p)) : p * result / value(x))
end

function power(x::Dual{W}, p::Dual{W}) where {W}
    result = power(x, value(p))
    return value(x) > 0 ? result + chain(p, 0.0, value(result) * log(value(x))) : result
end

power(x::Float64, p::Dual{W}) where {W} = power(Dual{W}(x), p)
