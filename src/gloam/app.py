"""A local page on which to try a model."""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gloam.detectors.remembering import RememberingFinder
from gloam.media.images import IMAGE_SUFFIXES
from gloam.media.video import VIDEO_SUFFIXES, is_video, read_video_header
from gloam.pipeline.detector import Detector
from gloam.pipeline.job import detect
from gloam.support.defaults import CSV_NAME, DETECTIONS_NAME, PICTURES_NAME, SCORE
from gloam.support.errors import GloamError
from gloam.weather.challenges import LEVELS, challenged

_MOST_FRAMES = 60  # of a clip, spread evenly, so that an answer comes within a minute on a CPU
_LARGEST_UPLOAD = "500mb"
_LEAST_SCORE = 0.05


@dataclass
class _Page:
    detector: Detector
    scratch: Path

    def run(
        self, upload: Path, score: float, masks: bool, darkness: int, haze: int
    ) -> tuple[Path, list[Path], str]:
        """The drawing, the files to download, and a summary."""

        def degraded(pixels: np.ndarray) -> np.ndarray:
            for kind, level in (("haze", haze), ("darkening", darkness)):
                pixels = challenged(pixels, kind, level, seed=0) if level else pixels
            return pixels

        stride = -(-read_video_header(upload).frames // _MOST_FRAMES) if is_video(upload) else 1
        for earlier in sorted(self.scratch.glob("result*"), key=os.path.getmtime)[:-8]:
            shutil.rmtree(earlier)
        folder = Path(tempfile.mkdtemp(prefix="result", dir=self.scratch))
        summary = detect(
            upload,
            model=self.detector,
            out=folder,
            score=score,
            masks=masks,
            stride=max(stride, 1),
            csv=True,
            edit=degraded if darkness or haze else None,
        )
        (drawing,) = (folder / PICTURES_NAME).iterdir()
        text = ", ".join(f"{count} {name}" for name, count in summary.objects.most_common()) or "Nothing"
        if summary.frames:
            text += f" in {summary.frames} frames" + f" (one in {stride}; 'gloam detect' does them all)" * (
                stride > 1
            )
        if summary.unreadable:
            text += ". The clip breaks off there."
        return drawing, [drawing, folder / DETECTIONS_NAME, folder / CSV_NAME], text


def serve(detector: Detector, port: int | None, announce: Callable[[str], object]) -> None:
    """Listens on 127.0.0.1 alone, until Ctrl-C. Uploads and results are then deleted."""
    with tempfile.TemporaryDirectory(prefix="gloam-") as scratch:
        os.environ |= {"GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_TEMP_DIR": scratch}
        try:
            import gradio
        except ImportError as error:
            raise GloamError("The app needs another package: pip install gradio") from error
        fonts = {
            "font": ["system-ui", "sans-serif"],
            "font_mono": ["ui-monospace", "monospace"],
        }  # none to fetch
        finder = RememberingFinder(detector.finder, _LEAST_SCORE, 4 * _MOST_FRAMES)
        blocks = _layout(gradio, _Page(replace(detector, finder=finder), Path(scratch)))
        try:
            _, address, _ = blocks.launch(
                server_name="127.0.0.1",
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                max_file_size=_LARGEST_UPLOAD,
                theme=gradio.themes.Default(**fonts),
                footer_links=[],
                quiet=True,
                prevent_thread_lock=True,
            )
        except OSError as error:
            raise GloamError(f"Cannot listen on port {port or 7860}. Choose another --port.") from error
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too deletes the uploads
        announce(address)
        blocks.block_thread()


def _layout(gradio: Any, page: _Page) -> Any:
    def update(upload: str | None, *settings: Any) -> tuple[Any, ...]:
        drawing, text = None, ""
        files: list[Path] = []
        try:
            if upload:
                drawing, files, text = page.run(Path(upload), *settings)
        except GloamError as error:  # shown as plain text, where Gradio's own errors would be HTML
            text = str(error).replace(str(upload), Path(upload or "").name)
        clip = drawing is not None and is_video(drawing)
        return (
            gradio.Image(None if clip else drawing, visible=not clip),
            gradio.Video(drawing if clip else None, visible=clip),
            text,
            [str(file) for file in files] or None,
        )

    with gradio.Blocks(title="gloam", analytics_enabled=False, delete_cache=(600, 3600)) as blocks:
        gradio.Markdown("# gloam\nDrop in a photo or a clip. Nothing leaves this computer.")
        with gradio.Row():
            with gradio.Column(scale=1):
                upload = gradio.File(
                    label="Photo or clip", file_types=sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES), height=130
                )
                score = gradio.Slider(_LEAST_SCORE, 0.95, SCORE, step=0.05, label="Score threshold")
                masks = gradio.Checkbox(label="Masks", interactive=page.detector.traits.has_masks)
                levels = [gradio.Slider(0, LEVELS[-1], 0, step=1, label=name) for name in ("Darken", "Haze")]
            with gradio.Column(scale=2):
                outputs = [
                    gradio.Image(label="Result", interactive=False, buttons=["download", "fullscreen"]),
                    gradio.Video(label="Result", interactive=False, visible=False, buttons=["download"]),
                    gradio.Textbox(label="Found", interactive=False),
                    gradio.File(label="Downloads", file_count="multiple", interactive=False),
                ]
        controls = [upload, score, masks, *levels]
        gradio.on(
            [control.change for control in controls], update, controls, outputs, trigger_mode="always_last"
        )
    return blocks
