#!/usr/bin/env bash
# Runs go build with the given arguments, and says every few seconds how far it has come.
# Not through awk: Debian's reads a pipe only in whole blocks.
set -euo pipefail

# The compiler is faster when it collects less often.
GOGC=400 go build -v "$@" 2>&1 | {
	modules=0 packages=0 next=0
	while IFS= read -r line; do
		if [[ $line == 'go: downloading '* ]]; then
			modules=$((modules + 1))
		elif [[ $line =~ ^[a-z][^\ :]*$ ]]; then
			packages=$((packages + 1))
		else
			echo "$line"
			continue
		fi
		if ((SECONDS >= next)); then
			echo "  $modules modules downloaded, $packages packages compiled"
			next=$((SECONDS + 10))
		fi
	done
}
