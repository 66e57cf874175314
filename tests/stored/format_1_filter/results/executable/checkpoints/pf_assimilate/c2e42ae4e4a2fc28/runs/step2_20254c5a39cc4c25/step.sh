#!/bin/sh
echo "$1" >> "$SOLVER_LOG"
awk -v gain="$2" '{printf "%.17g\n", gain * $1}' in.txt > out.txt
