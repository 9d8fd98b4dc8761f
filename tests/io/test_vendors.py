"""The formats of microscope and camera makers, each written here from its description."""

import json
import pickle
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import datetime, timedelta
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from pylibCZIrw import czi

import napari_saltation as ns
from napari_saltation.io.movies.axes import ChoiceNeeded
from napari_saltation.io.movies.chunks import Chunks

FRAMES = np.random.default_rng(0).integers(1, 4096, (12, 20, 24), np.uint16)
DEEP = np.random.default_rng(1).integers(1, 4096, (5, 3, 2, 20, 24), np.uint16)  # T, Z, C, Y, X
STEP_S, HEIGHT_M, WIDTH_M = 0.25, 2e-7, 1e-7
DAY_MS = 86_400_000
DROPPED = np.r_[0:5, 6:13]


def deep(frames):
    return frames if frames.ndim == 5 else frames[:, None, None]


def write_czi(path, frames, scenes=1):
    with czi.create_czi(str(path := path.with_suffix(".czi"))) as file:
        for scene, *place in np.ndindex(scenes, *deep(frames).shape[:3]):
            plane = dict(zip("TZC", place, strict=True))
            file.write(deep(frames)[tuple(place)] + scene, (100 * scene, 0), plane, scene=scene)
        file.write_metadata(scale_x=WIDTH_M, scale_y=HEIGHT_M)
    return path


def write_lif(path, *series, slots=None):
    elements, blocks = "", b""
    for number, frames in enumerate(map(deep, series)):
        t, z, c, y, x = np.cumprod([frames.itemsize, *frames.shape[:0:-1]])[::-1]
        axes = zip((4, 3, 2, 1), (0, 1, 3, 4), (t, z, y, x), (STEP_S, 1e-6, HEIGHT_M, WIDTH_M), strict=True)
        dimensions = "".join(
            f'<DimensionDescription DimID="{code}" NumberOfElements="{frames.shape[axis]}" Origin="0" BitInc="0" '
            f'Length="{step * (frames.shape[axis] - 1)}" Unit="{"m" if axis else "s"}" BytesInc="{stride}"/>'
            for code, axis, stride, step in axes
            if frames.shape[axis] > 1
        )
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="12" NameOfMeasuredQuantity="" Min="0" '
            f'Max="4095" Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="{c * channel}" BitInc="0"/>'
            for channel in range(frames.shape[2])
        )
        times = np.repeat(np.arange(len(frames)) if slots is None else slots, frames.shape[1] * frames.shape[2])
        stamps = " ".join(f"{132 * 10**15 + int(time * STEP_S * 1e7):x}" for time in times)
        name = f"MemBlock_{number}"
        elements += (
            f'<Element Name="Series{number}"><Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>'
            f"{dimensions}</Dimensions></ImageDescription><TimeStampList>{stamps}</TimeStampList></Image></Data>"
            f'<Memory Size="{frames.nbytes}" MemoryBlockID="{name}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 112, 0, 42, frames.nbytes, 42, len(name))
        blocks += name.encode("utf-16-le") + frames.tobytes()
    xml = (
        f'<LMSDataContainerHeader Version="2"><Element Name="run"><Children>{elements}</Children></Element>'
        "</LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 112, 2 * len(xml) + 5, 42, len(xml)) + xml.encode("utf-16-le")
    (path := path.with_suffix(".lif")).write_bytes(header + blocks)
    return path


def write_cih(path, frames, step=1):
    fields = {
        "Record Rate(fps)": 4,
        "Total Frame": len(frames),
        "Original Total Frame": 1000,
        "Save Step": step,
        "Image Width": frames.shape[2],
        "Image Height": frames.shape[1],
        "Color Bit": 16,
        "File Format": "MRaw",
        "Comment Text": "風洞",
    }
    text = "#Camera Information Header\r\n" + "".join(f"{name} : {value}\r\n" for name, value in fields.items())
    path.with_suffix(".CIH").write_bytes(text.encode("shift_jis"))
    frames.tofile(path := path.with_suffix(".mraw"))
    return path


def write_packed_cihx(path, frames, step=1):
    xml = f"""<cih><fileInfo><date>2024/1/1</date></fileInfo><basicInfo><comment/></basicInfo>
    <deviceInfo><deviceName>FASTCAM</deviceName></deviceInfo><imageFileInfo><fileFormat>Mraw</fileFormat></imageFileInfo>
    <recordInfo><recordRate>4</recordRate><shutterSpeed>100</shutterSpeed></recordInfo>
    <frameInfo><totalFrame>{len(frames)}</totalFrame><recordedFrame>1000</recordedFrame><skipFrame>{step}</skipFrame>
    </frameInfo><imageDataInfo><resolution><width>{frames.shape[2]}</width><height>{frames.shape[1]}</height>
    </resolution><effectiveBit><depth>12</depth><side>Lower</side></effectiveBit><colorInfo><bit>12</bit></colorInfo>
    </imageDataInfo></cih>"""
    path.with_suffix(".cihx").write_bytes(b"CIHX\xff\x00\n" + xml.encode())
    bits = np.unpackbits(frames.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
    np.packbits(bits[:, 4:]).tofile(path := path.with_suffix(".mraw"))
    return path


def write_seq(path, frames, slots=None):
    size, colour = frames[0].nbytes, frames.ndim == 4
    block = -(-(size + 8) // 512) * 512
    layout = (*frames.shape[2:0:-1], 24 if colour else 16, 12, size, 200 if colour else 100, len(frames), 0, block)
    data = struct.pack("<L24sll512s9Ld", 0xFEED, b"", 5, 1024, b"", *layout, 30.0).ljust(8192, b"\0")
    for frame, slot in zip(frames, range(len(frames)) if slots is None else slots, strict=True):
        stamp = struct.pack("<LHH", *divmod(1_700_000_000_000 + int(slot * STEP_S * 1000), 1000), 0)
        data += ((frame[..., ::-1] if colour else frame).tobytes() + stamp).ljust(block, b"\0")
    (path := path.with_suffix(".seq")).write_bytes(data)
    return path


def write_hdf5(path, frames, slots=None):
    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        array = file.create_dataset("camera/frames", data=deep(frames), chunks=True, compression="gzip")
        for axis, label in zip(array.dims, "tzcyx", strict=True):
            axis.label = label
        array.attrs["element_size_um"] = [1, HEIGHT_M * 1e6, WIDTH_M * 1e6]
        file["time"] = STEP_S * 1000 * (np.arange(len(frames)) if slots is None else slots)
        file["time"].attrs["units"] = "ms"
        file["time"].make_scale()
        array.dims[0].attach_scale(file["time"])
    return path


def write_zarr(path, frames, version=3):
    group = zarr.open_group(path := path.with_suffix(".ome.zarr"), mode="w", zarr_format=version)
    data = deep(frames).swapaxes(1, 2)
    group.create_array("0", data=data, chunks=(2, 1, 1, *data.shape[3:]))
    axes = [{"name": "t", "type": "time", "unit": "second"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    scale = [{"type": "scale", "scale": [STEP_S, 1, 1000, HEIGHT_M * 1e9, WIDTH_M * 1e9]}]
    described = {"multiscales": [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}]}
    group.attrs.update({"ome": described} if version == 3 else described)
    return path


def write_old_zarr(path, frames):
    return write_zarr(path, frames, 2)


def write_tiff(path, frames):
    tifffile.imwrite(path := path.with_suffix(".tif"), deep(frames), imagej=True, metadata={"axes": "TZCYX"})
    return path


def write_stk(path, frames, slots=None):
    """One page, with the other planes behind its pixels, and MetaMorph's two private tags."""
    count, height, width = frames.shape
    times = np.arange(count) if slots is None else slots
    planes = np.array(
        [[0, 1, *divmod(2460000 * DAY_MS - 1000 + time * STEP_S * 1000, DAY_MS), 2460000, 0] for time in times], "<u4"
    )
    at = 8 + frames.nbytes
    values = struct.pack("<5I", 1, 10, 2, 10, 3) + b"um\0\0"
    settings = struct.pack("<8I", 3, 1, 4, at, 5, at + 8, 6, at + 16)
    tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (259, 3, 1, 1), (262, 3, 1, 1), (273, 4, 1, 8)]
    tags += [(278, 4, 1, height), (279, 4, 1, frames[0].nbytes), (33628, 4, 4, at + 24), (33629, 5, count, at + 56)]
    page = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)
    start = b"II*\0" + struct.pack("<I", at + 56 + planes.nbytes)
    (path := path.with_suffix(".stk")).write_bytes(
        start + frames.tobytes() + values + settings + planes.tobytes() + page
    )
    return path


def write_ndtiff(path, frames, slots=None):
    """Each page is followed by its pixels and its description, and a second file lists them."""
    path.mkdir()
    height, width = frames.shape[1:]
    summary = json.dumps({"PixelSize_um": 0.1}).ljust(32).encode()
    data = b"II*\0" + struct.pack("<6I", 28 + len(summary), 483729, 3, 0, 2355492, len(summary)) + summary
    index, name = b"", b"run_NDTiffStack.tif"
    for time, slot in enumerate(range(len(frames)) if slots is None else slots):
        text = json.dumps({"ElapsedTime-ms": slot * STEP_S * 1000}).ljust(40).encode()
        pixels_at = len(data) + 6 + 12 * 9
        text_at = pixels_at + frames[time].nbytes
        tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (259, 3, 1, 1), (262, 3, 1, 1)]
        tags += [(273, 4, 1, pixels_at), (278, 4, 1, height), (279, 4, 1, frames[time].nbytes), (51123, 2, 40, text_at)]
        data += struct.pack("<H", 9) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        data += struct.pack("<I", (text_at + 40) * (time + 1 < len(frames))) + frames[time].tobytes() + text
        index += b"".join(struct.pack("<I", len(part)) + part for part in (json.dumps({"time": time}).encode(), name))
        index += struct.pack("<8I", pixels_at, width, height, 1, 0, text_at, 40, 0)
    (path / "NDTiff.index").write_bytes(index)
    (path / name.decode()).write_bytes(data)
    return path


def metaseries_description(slot, light="FITC"):
    taken = (datetime(2024, 4, 22, 23, 59, 59) + timedelta(seconds=slot * STEP_S)).strftime("%Y%m%d %H:%M:%S.%f")[:-3]
    plane = [
        ("spatial-calibration-state", "bool", "on"),
        ("spatial-calibration-x", "float", 0.1),
        ("spatial-calibration-y", "float", 0.2),
        ("spatial-calibration-units", "string", "um"),
        ("acquisition-time-local", "time", taken),
        ("_IllumSetting_", "string", light),
    ]
    properties = "".join(f'<prop id="{name}" type="{kind}" value="{value}"/>' for name, kind, value in plane)
    return f"<MetaData><PlaneInfo>{properties}</PlaneInfo></MetaData>"


def write_metaseries(path, frames, slots=None):
    with tifffile.TiffWriter(path := path.with_suffix(".tif")) as file:
        for frame, slot in zip(frames, range(len(frames)) if slots is None else slots, strict=True):
            file.write(frame, description=metaseries_description(slot), software="MetaSeries", metadata=None)
    return path


def write_metaseries_folder(path, frames, slots=None):
    """The names end in random codes, so only the times give the order."""
    path.mkdir()
    codes = np.random.default_rng(0).choice(list("ABCDEF"), (len(frames), 12))
    for frame, slot, code in zip(frames, range(len(frames)) if slots is None else slots, codes, strict=True):
        write_metaseries(path / f"run_w1{''.join(code)}", frame[None], [slot])
    return path


PIXEL = HEIGHT_M, WIDTH_M
CALIBRATIONS = {
    write_czi: (None, PIXEL),
    write_lif: (STEP_S, PIXEL),
    write_cih: (STEP_S, None),
    write_packed_cihx: (STEP_S, None),
    write_seq: (STEP_S, None),
    write_hdf5: (STEP_S, PIXEL),
    write_zarr: (STEP_S, PIXEL),
    write_old_zarr: (STEP_S, PIXEL),
    write_ndtiff: (STEP_S, (WIDTH_M, WIDTH_M)),
    write_stk: (STEP_S, PIXEL),
    write_metaseries: (STEP_S, PIXEL),
    write_metaseries_folder: (STEP_S, PIXEL),
}


@pytest.mark.parametrize("write", CALIBRATIONS)
def test_pixels_and_calibration_come_back(tmp_path, write):
    movie = ns.open_movie(write(tmp_path / "run é", FRAMES))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(movie.__getitem__, range(12))), FRAMES)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(movie))[[9, 2]], FRAMES[[9, 2]])
    assert movie.calibration.frame_interval_s == pytest.approx(CALIBRATIONS[write][0])
    assert movie.calibration.pixel_m == pytest.approx(CALIBRATIONS[write][1])
    assert movie.time_frames is None
    assert movie.files
    assert all(file.is_file() for file in movie.files)


@pytest.fixture(scope="module")
def grey_sand(sand):
    frames = np.ascontiguousarray(sand[0][:24, ..., 1]).astype(np.uint16) * 16
    return frames, ns.detect(frames)[["frame", "y", "x"]]


@pytest.mark.parametrize("write", CALIBRATIONS)
def test_the_same_frames_give_the_same_grains(tmp_path, grey_sand, write):
    frames, grains = grey_sand
    assert len(grains) > 100
    pd.testing.assert_frame_equal(ns.detect(ns.open_movie(write(tmp_path / "run", frames)))[list(grains)], grains)


@pytest.mark.parametrize(
    "write", [write_lif, write_seq, write_hdf5, write_stk, write_ndtiff, write_metaseries, write_metaseries_folder]
)
def test_a_dropped_frame_is_a_gap(tmp_path, write):
    movie = ns.open_movie(write(tmp_path / "run", FRAMES, slots=DROPPED))
    np.testing.assert_allclose(movie.times, DROPPED * STEP_S, atol=1e-6)


@pytest.mark.parametrize("share", [0, 0.05, 0.6])
@pytest.mark.parametrize("write", CALIBRATIONS)
def test_a_file_that_was_cut_short_is_refused(tmp_path, write, share):
    path = write(tmp_path / "run", FRAMES)
    last = ns.open_movie(path).files[-1] if write in (write_metaseries_folder, write_ndtiff) else path
    if last.is_dir():
        last = max(file for file in path.rglob("*") if file.name[0].isdigit() and file.is_file())
    last.write_bytes(last.read_bytes()[: int(share * last.stat().st_size)])
    with pytest.raises(ns.InputError, match=r"damaged|cut short"):
        ns.open_movie(path)[:]


@pytest.mark.parametrize("write", [write_lif, write_cih, write_packed_cihx, write_seq])
def test_the_frames_before_the_cut_can_be_used(tmp_path, write):
    path = write(tmp_path / "run", FRAMES)
    path.write_bytes(path.read_bytes()[:-1100])
    with pytest.raises(ns.InputError, match="--first-frames 10"):
        ns.open_movie(path)
    np.testing.assert_array_equal(ns.open_movie(path, first_frames=10), FRAMES[:10])


def test_a_zarr_that_lost_its_last_chunks_is_not_read_as_black(tmp_path):
    path = write_old_zarr(tmp_path / "run", FRAMES)
    (path / "0" / "5.0.0.0.0").unlink()
    with pytest.raises(ns.InputError, match="--first-frames 10"):
        ns.open_movie(path)


@pytest.mark.parametrize("write", [write_czi, write_lif, write_hdf5, write_zarr, write_tiff])
def test_planes_are_chosen_or_projected(tmp_path, write):
    path = write(tmp_path / "run", DEEP)
    with pytest.raises(ChoiceNeeded, match=r"2 channels and 3 planes.* max "):
        ns.open_movie(path)
    np.testing.assert_array_equal(ns.open_movie(path, channel=1, plane=2), DEEP[:, 2, 1])
    np.testing.assert_array_equal(ns.open_movie(path, channel=1, plane="max"), DEEP[:, :, 1].max(axis=1))


@pytest.mark.parametrize("write", [write_czi, write_lif, write_hdf5, write_zarr])
def test_planes_are_not_taken_for_time_unasked(tmp_path, write):
    path = write(tmp_path / "run", DEEP[:1, :, :1])
    with pytest.raises(ns.InputError, match=r"not a time-lapse.*--axes TYX"):
        ns.open_movie(path)
    np.testing.assert_array_equal(ns.open_movie(path, axes="TYX"), DEEP[0, :, 0])


def test_series_and_scenes_are_positions(tmp_path):
    np.testing.assert_array_equal(ns.open_movie(write_lif(tmp_path / "one", FRAMES[:1], FRAMES)), FRAMES)
    with pytest.raises(ChoiceNeeded, match="1: Series1"):
        ns.open_movie(write_lif(tmp_path / "two", FRAMES[:6], FRAMES))
    np.testing.assert_array_equal(ns.open_movie(write_czi(tmp_path / "run", FRAMES, 2), position=1), FRAMES + 1)


def test_colours_come_as_red_green_blue(tmp_path):
    colour = np.random.default_rng(2).integers(0, 255, (5, 20, 24, 3), np.uint8)
    with czi.create_czi(str(tmp_path / "run.czi")) as file:
        for time, frame in enumerate(colour):
            file.write(frame[..., ::-1].copy(), plane={"T": time})
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["frames"] = colour
    for path in (tmp_path / "run.czi", tmp_path / "run.h5", write_seq(tmp_path / "run", colour)):
        np.testing.assert_array_equal(ns.open_movie(path), colour)


def test_hdf5_with_ilastiks_names_or_with_none(tmp_path):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["named"], file["plain"], file["unclear"] = DEEP[:, :, 0].swapaxes(0, 1), FRAMES, DEEP[:, :, 0]
        file["named"].attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "ztyx"]})
    np.testing.assert_array_equal(ns.open_movie(tmp_path / "run.h5", position=0, plane=1), DEEP[:, 1, 0])
    np.testing.assert_array_equal(ns.open_movie(tmp_path / "run.h5", position=1), FRAMES)
    with pytest.raises(ns.InputError, match="not clear what they are"):
        ns.open_movie(tmp_path / "run.h5", position=2)


@pytest.mark.parametrize("write", [write_cih, write_packed_cihx])
def test_photron_saving_every_tenth_frame_is_ten_times_slower(tmp_path, write):
    assert ns.open_movie(write(tmp_path / "run", FRAMES, step=10)).calibration.frame_interval_s == 10 * STEP_S


def test_photron_needs_both_its_files(tmp_path):
    write_packed_cihx(tmp_path / "run", FRAMES).rename(tmp_path / "other.mraw")
    for name, lacking in (("run.cihx", "mraw"), ("other.mraw", "cihx")):
        with pytest.raises(ns.InputError, match=f"needs the .{lacking}"):
            ns.open_movie(tmp_path / name)


def test_metamorph_channels_in_one_folder_are_not_mixed(tmp_path):
    folder = write_metaseries_folder(tmp_path / "run", FRAMES)
    described = metaseries_description(0.5, "DAPI")
    tifffile.imwrite(folder / "run_w2AB.tif", FRAMES[0], description=described, software="MetaSeries", metadata=None)
    with pytest.raises(ns.InputError, match="more than one run"):
        ns.open_movie(folder)


def test_an_nd2_run_that_was_stopped_early_keeps_its_whole_time_points(tmp_path, monkeypatch):
    """No library writes ND2, so this stands in for nd2's file."""

    class Stopped:
        sizes = dict(zip("TZCYX", DEEP.shape, strict=True))  # noqa: RUF012
        is_legacy, experiment, attributes = False, (), SimpleNamespace(sequenceCount=13)
        metadata = SimpleNamespace(channels=[SimpleNamespace(volume=SimpleNamespace(axesCalibrated=[False] * 3))])
        read_frame = staticmethod(lambda index: DEEP[divmod(index, 3)])
        voxel_size = staticmethod(lambda: (1, 1, 1))

        def frame_metadata(self, index):
            return SimpleNamespace(channels=[SimpleNamespace(time=SimpleNamespace(relativeTimeMs=100.0 * index))])

    monkeypatch.setattr("napari_saltation.io.movies.nikon.ND2File", lambda _: nullcontext(Stopped()))
    (tmp_path / "run.nd2").touch()
    movie = ns.open_movie(tmp_path / "run.nd2", channel=1, plane="max")
    np.testing.assert_array_equal(movie, DEEP[:4, :, 1].max(axis=1))
    assert movie.calibration == ns.Calibration(frame_interval_s=0.3)


def test_an_nd2_that_lost_its_end_is_refused(tmp_path):
    start = struct.pack("<IIQ32s64s", 0x0ABECEDA, 32, 64, b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0")
    (tmp_path / "run.nd2").write_bytes(start + FRAMES.tobytes())
    with pytest.raises(ns.InputError, match="damaged or cut short"):
        ns.open_movie(tmp_path / "run.nd2")


@given(st.tuples(st.integers(1, 5), st.integers(1, 3)), st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2))))
def test_chunks_of_any_size_give_the_same_images_in_any_order(spans, places):
    image = Chunks(zarr.create_array({}, data=DEEP[:, :, 0], chunks=(*spans, 20, 24), compressors=None))
    for place in places:
        np.testing.assert_array_equal(image(place), DEEP[(*place, 0)])


def test_what_cannot_be_opened_says_how_to_get_it_in(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pylibCZIrw.czi", None)
    for name, remedy in (("run.oib", "Bio-Formats"), ("run.czi", r'pip install "\.\[czi\]"')):
        (tmp_path / name).touch()
        with pytest.raises(ns.InputError, match=remedy):
            ns.open_movie(tmp_path / name)


def test_the_help_imports_no_formats_library():
    code = (
        "import sys; from napari_saltation.cli.main import saltation; saltation(['--help'], standalone_mode=False); "
        "assert not {'numpy', 'nd2', 'liffile', 'zarr', 'h5py', 'pims', 'roifile', 'geff'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
