#!/usr/bin/env bash
# Everything that needs a CUDA card, most urgent first. Run it again to resume the trainings.
#
#   tools/gpu.sh EXDARK OUT [check] [time] [precision] [fast] [team] [paper] [study] [tables]
#
# Needs the dev extra and `make peer`. Offline, set GLOAM_PRETRAINED.
set -euo pipefail
data=$(realpath "$1") out=$(realpath -m "$2")
shift 2
cd "$(dirname "$0")/.."
export PYTHONPATH=src PYTHONUNBUFFERED=1
mkdir -p "$out"

for step in ${*:-check time precision fast team paper study tables}; do
    case $step in
        check) python -m pytest tests/test_cuda.py ;;
        time)
            python -m tools.benchmark "$data" --against x101 r50 --turns 20 --device cuda
            python -m tools.benchmark "$data" --against r50 --jobs training --turns 3 --device cuda
            python -m tools.benchmark "$data" --against detr --turns 20 --device cuda
            ;;
        precision)  # the CPU's float32 score is in docs/models.md
            python -m gloam eval "$data" --out "$out/precision-$(date +%s)" --device cuda
            ;;
        fast) python -m gloam train "$data" --out "$out/fast" --resume --device cuda ;;
        team)  # NCCL, on every card that there is
            python -m torch.distributed.run --standalone --nproc-per-node gpu -m gloam \
                train "$data" --out "$out/team" --epochs 1 --masks box --resume
            ;;
        paper) python -m gloam train "$data" --preset paper-r50 --out "$out/paper-r50" --resume --device cuda ;;
        study) python -m tools.mask_study "$data" --out "$out/study" --device cuda ;;
        tables) python -m tools.paper_tables --exdark "$data" --out "$out/tables" --device cuda ;;
        *) echo "There is no step '$step'." && exit 2 ;;
    esac 2>&1 | tee -a "$out/$step.log"
done
