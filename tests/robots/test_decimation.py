import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from capgym.robots.camera import Intrinsics
from capgym.robots.decimation import simplifications
from capgym.robots.pose import Pose
from capgym.robots.sim.scenery.clusters import Clusters
from capgym.robots.sim.scenery.detail import Detail
from capgym.robots.sim.scenery.view_volume import ViewVolume
from capgym.robots.sim.view import View
from capgym.robots.triangle_mesh import TriangleMesh, crease_normals, face_normals


def mesh_of(shape, texture=lambda corners: np.zeros((len(corners), 2))):
    corners = shape.triangles.reshape(-1, 3)
    return TriangleMesh.of_corners(corners, np.repeat(shape.face_normals, 3, axis=0), texture(corners))


def corners_of(mesh):
    return mesh.positions[mesh.triangles.ravel()]


def fine_box():
    box = trimesh.creation.box((0.1, 0.06, 0.04))
    for _ in range(4):
        box = box.subdivide()
    return box


@pytest.mark.parametrize("tolerance", [2e-4, 1e-3])
def test_a_sphere_stays_closed_and_close_with_ever_fewer_triangles(tolerance):
    sphere = mesh_of(trimesh.creation.icosphere(4, radius=0.05))
    meshes = list(simplifications(sphere, tolerance))
    counts = [len(mesh.triangles) for mesh in meshes]
    assert counts == sorted(counts, reverse=True) and counts[-1] < len(sphere.triangles) / 2
    simplest = trimesh.Trimesh(meshes[-1].positions, meshes[-1].triangles)
    assert simplest.is_watertight and simplest.is_winding_consistent
    assert 0.05 - np.linalg.norm(simplest.triangles_center, axis=1).min() < 2 * tolerance


def test_a_box_keeps_its_corners_its_flat_shading_and_the_seams_of_its_texture():
    def one_chart_for_each_face(corners):
        normals = np.repeat(np.sign(face_normals(corners).round(12)), 3, axis=0)
        chart = (normals @ [1, 2, 3])[:, None]
        return chart + np.column_stack([corners @ [3, 1, 2], corners @ [1, 4, -2]])

    *_, simplest = simplifications(mesh_of(fine_box(), one_chart_for_each_face), 1e-4)
    corners = corners_of(simplest)
    assert len(simplest.triangles) < 40
    assert trimesh.Trimesh(simplest.positions, simplest.triangles).volume == pytest.approx(0.1 * 0.06 * 0.04)
    assert abs(simplest.normals).max(axis=1) == pytest.approx(1)
    assert simplest.texture_coordinates[simplest.triangles.ravel()] == pytest.approx(
        one_chart_for_each_face(corners), abs=1e-5
    )


def test_a_texture_that_is_warped_on_a_flat_face_keeps_the_vertices_that_it_needs():
    plain, warped = (
        list(simplifications(mesh_of(fine_box(), texture), 1e-4))[-1]
        for texture in (lambda corners: corners[:, :2], lambda corners: np.sin(corners[:, :2] * 60))
    )
    assert len(warped.triangles) > 10 * len(plain.triangles)


def test_an_open_sheet_keeps_its_outline():
    box = fine_box()
    sheet = box.submesh([np.flatnonzero(box.face_normals[:, 2] > 0.9)], append=True)
    *_, simplest = simplifications(mesh_of(sheet), 1e-4)
    assert np.linalg.norm(face_normals(corners_of(simplest)), axis=1).sum() / 2 == pytest.approx(0.1 * 0.06)


def test_a_mesh_smaller_than_the_tolerance_is_not_lost():
    speck = mesh_of(trimesh.creation.icosphere(2, radius=1e-5))
    assert len(Detail(tolerance=1e-2).simplify(speck).triangles) > 0


def test_a_round_side_is_shaded_smoothly_up_to_a_sharp_rim():
    corners = trimesh.creation.cylinder(0.5, 1, sections=24).triangles.reshape(-1, 3)
    normals = crease_normals(corners)
    is_side = abs(np.repeat(face_normals(corners)[:, 2], 3)) < 1e-9
    assert normals[is_side] == pytest.approx(corners[is_side] * [2, 2, 0], abs=0.05)
    assert abs(normals[~is_side, 2]) == pytest.approx(1)


def test_a_mesh_that_policies_measure_is_simplified_less_than_its_tolerance_allows():
    sphere = mesh_of(trimesh.creation.icosphere(4, radius=0.05))
    unchecked, checked = (len(Detail(1e-3, share).simplify(sphere).triangles) for share in (0, 0.97))
    assert 2 * unchecked < checked < len(sphere.triangles)


RING = mesh_of(trimesh.creation.torus(0.2, 0.07, major_sections=50, minor_sections=30))
RING_CLUSTERS = Clusters(RING)
POINTS = st.tuples(*[st.floats(-0.6, 0.6)] * 3)


@settings(max_examples=40)
@given(POINTS, POINTS, st.floats(0.2, 2))
def test_clusters_leave_out_no_triangle_that_can_be_seen(eye, target, max_depth):
    pose = Pose.looking_at(eye, np.add(target, [0, 0, 2e-3]) if eye != target else np.add(eye, 1))
    intrinsics = Intrinsics(100, 80, fx=90, fy=110, cx=30, cy=50)
    volume = ViewVolume.of(View(pose, intrinsics), max_depth)
    kept = {tuple(row) for row in RING_CLUSTERS.visible_triangles(pose.position, volume).reshape(-1, 3).tolist()}
    corners = corners_of(RING)
    x, y, z = (corners - pose.position).dot(pose.rotation).T
    is_in_picture = (abs(90 * x + (30 - 49.5) * z) < 50 * z) & (abs(110 * y + (50 - 39.5) * z) < 40 * z)
    is_in_view = (is_in_picture & (z < max_depth)).reshape(-1, 3).any(axis=1)
    faces_eye = np.sum(face_normals(corners) * (pose.position - corners[::3]), axis=1) > 0
    assert {tuple(row) for row in RING.triangles[is_in_view & faces_eye].tolist()} <= kept
    assert len(kept) < len(RING.triangles)
