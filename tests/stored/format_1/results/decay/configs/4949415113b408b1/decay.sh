#!/bin/sh
# y = size exp(-rate t) at four times. The fastest decays fail.
awk -v size="$1" -v rate="$2" 'BEGIN {
  if (rate > 1.9) { print "too stiff" > "/dev/stderr"; exit 3 }
  print "t,y"
  for (t = 0; t < 1; t += 0.25) printf "%g,%.15g\n", t, size * exp(-rate * t)
}' > curve.csv
