# One fit in nlmixr2, as in a user's script. The second argument is fitting/with_nlmixr2.R, which is followed
# until it has defined the fit; the first is the folder that it reads.

for (statement in parse(commandArgs(trailingOnly = TRUE)[2])) {
  eval(statement)
  if (exists("run", inherits = FALSE)) break
}
print(run())
