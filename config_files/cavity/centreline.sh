#!/bin/sh
# Print y and the horizontal velocity on the vertical centreline, from the final field.
# Usage: centreline.sh CELLS. blockMesh numbers the cells along x first.
awk -v n="$1" '
    /^\(.+\)$/ && count < n * n {
        gsub(/[()]/, "")
        column = count % n
        u[int(count / n)] += $1 / 2 * ((column == int((n - 1) / 2)) + (column == int(n / 2)))
        count++
    }
    END {
        print "y,u"
        for (row = 0; row < n; row++) printf "%.12g,%.12g\n", 0.1 * (row + 0.5) / n, u[row]
    }
' 1/U >centreline.csv
