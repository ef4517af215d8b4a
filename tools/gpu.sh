#!/usr/bin/env bash
# Everything that needs a CUDA card, most urgent first. Run it again to resume the trainings.
#
#   tools/gpu.sh EXDARK OUT [check] [time] [fast] [paper] [study]
#
# Needs the dev extra and `make peer`. Offline, set GLOAM_PRETRAINED.
set -euo pipefail
data=$(realpath "$1") out=$(realpath -m "$2")
shift 2
cd "$(dirname "$0")/.."
export PYTHONPATH=src PYTHONUNBUFFERED=1
mkdir -p "$out"

for step in ${*:-check time fast paper study}; do
    case $step in
        check) python -m pytest tests/test_cuda.py ;;
        time) python -m tools.benchmark "$data" --against r50 x101 --device cuda ;;
        fast) python -m gloam train "$data" --out "$out/fast" --resume --device cuda ;;
        paper) python -m gloam train "$data" --preset paper-r50 --out "$out/paper-r50" --resume --device cuda ;;
        study) python -m tools.mask_study "$data" --out "$out/study" --device cuda ;;
        *) echo "There is no step '$step'." && exit 2 ;;
    esac 2>&1 | tee -a "$out/$step.log"
done
