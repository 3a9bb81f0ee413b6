import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import capgym
from capgym.agents import Model, ModelGrounder
from capgym.errors import InputError, ModelSetupError
from capgym.primitives import ObjectDetector, SamSegmenter, Session, primitive
from capgym.primitives.descriptions import choose_object
from capgym.primitives.relations import DescribedObject
from capgym.primitives.vision.learned_outlines import refine_pieces
from capgym.primitives.vision.pieces import Piece
from capgym.runs import play, replay
from capgym.tasks import Bowl, Box, Cube, Plate, Sphere
from tests.primitives.things import bottle, mug
from tests.support import Scripted, one_cube, play_turn, task_of, value


def kitchen(scene, rng):
    scene.add(mug("red", "red mug"), at=(0.66, -0.2), yaw=1.4)
    scene.add(mug("blue", "blue mug"), at=(0.66, 0.2), yaw=-1.4)
    scene.add(Cube("middle cube", 0.04, "yellow"), at=(0.68, 0))
    scene.add(Cube("cube on plate", 0.04, "yellow"), on=scene.add(Plate("plate"), at=(0.46, -0.1)))
    scene.add(Sphere("ball", 0.02, "purple"), inside=scene.add(Bowl("bowl", color="gray"), at=(0.46, 0.1)))
    scene.add(bottle("green", "white"), at=(0.44, -0.28))
    scene.add(Cube("far cube", 0.04, "yellow"), at=(0.42, 0.28))


@pytest.fixture(scope="module", params=[0, 1], ids=["clean", "noisy"])
def in_kitchen(request):
    with capgym.make(task_of(kitchen), images=False, turns=200, depth_noise=request.param) as env:
        env.reset(seed=0)
        yield env


@pytest.mark.parametrize(
    ("description", "name", "offset"),
    [
        ("the red mug", "red mug", (0, 0, 0)),
        ("The Mug On The Right.", "blue mug", (0, 0, 0)),
        ("the red mug's handle", "red mug", (0.01, 0.057, 0)),
        ("the left mug\u2019s handle", "red mug", (0.01, 0.057, 0)),
        ("the handle of the blue mug", "blue mug", (0.01, -0.057, 0)),
        ("the rim of the bowl", "bowl", (0, 0, 0.02)),
        ("the bottle's cap", "bottle", (0, 0, 0.07)),
        ("bottle", "bottle", (0, 0, 0)),
        ("the green and white bottle", "bottle", (0, 0, 0)),
        ("the cube on the plate", "cube on plate", (0, 0, 0)),
        ("the plate under the cube", "plate", (0, 0, 0)),
        ("the thing in the bowl", "ball", (0, 0, 0)),
        ("the cube between the mugs", "middle cube", (0, 0, 0)),
        ("the yellow block between the red mug and the blue mug", "middle cube", (0, 0, 0)),
        ("the mug to the left of the bowl", "red mug", (0, 0, 0)),
        ("the cube in front of the plate", "middle cube", (0, 0, 0)),
        ("the cube next to the bottle", "cube on plate", (0, 0, 0)),
        ("the handle of the mug right of the cube on the plate", "blue mug", (0.01, -0.057, 0)),
    ],
)
def test_words_find_their_object_or_part(in_kitchen, description, name, offset):
    expected = in_kitchen.privileged_state()[name].position + offset
    assert math.dist(value(in_kitchen, f"locate({description!r}).position"), expected) < 0.013


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("the mug", "fits several objects"),
        ("the mug's handle", "fits several objects"),
        ("the green mug", "nothing that can be seen fits"),
        ("the bowl's handle", "nothing that can be seen fits"),
        ("the pan's handle", "nothing that can be seen fits"),
        ("the pan", "nothing that can be seen fits"),
        ("the red banana", "nothing that can be seen fits"),
        ("the cube in the bowl", "nothing that can be seen fits"),
        ("the cube on the blue plate", "nothing that can be seen fits"),
        ("the banana", 'The word "banana" is not known'),
        ("the mug in the middle", "fits several objects"),
        ("the cube next to the banana", "cannot tell what"),
        ("the mug that is not red", "cannot tell what"),
        ("the mug that isn't red", "cannot tell what"),
        ("the non-red mug", "cannot tell what"),
        ("the bottle with a cap", "cannot tell what"),
        ("the plate that the yellow cube is on", "cannot tell what"),
    ],
)
def test_it_says_when_it_cannot_tell(in_kitchen, description, message):
    observation, *_, info = in_kitchen.step(f"locate({description!r})")
    assert info["error"] == "ValueError" and message in observation["text"] and "There is: " in observation["text"]


WORDS = "the red mug 's handle of on in between and next to left right behind not cube cubes top table , (".split()  # noqa: SIM905


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=12).map(" ".join))
def test_any_words_give_one_object_or_a_clear_error(description):
    def described(words, x, owner=None):
        position, right = np.array([x, x / 2, 0.02]), np.array([0.0, 1, 0])
        return DescribedObject(frozenset(words.split()), position, np.full(3, 0.04), words, right, bool(owner), owner)

    whole = described("red mug", 0.4)
    candidates = [whole, described("red cube box", 0.5), described("blue cube box", 0.6)]
    candidates.append(described("red mug handle", 0.42, whole))
    try:
        index, _ = choose_object(description, candidates)
    except InputError as error:
        assert "There is: " in str(error)
    else:
        assert 0 <= index < len(candidates)


def test_the_middle_one_is_meant_of_three(make):
    def build(scene, rng):
        for y in (-0.2, 0.03, 0.15):
            scene.add(Cube(f"cube at {y}", 0.012, "red"), at=(0.5, y))

    assert value(make(task_of(build)), "locate('the cube in the centre').position[1]") == pytest.approx(0.03, abs=0.002)


@pytest.mark.parametrize(
    ("task", "name"), [("tabletop/turn-knob", "purple knob"), ("widowx/eggplant-in-basket", "yellow basket")]
)
def test_a_tasks_own_name_for_a_thing_finds_it(make, task, name):
    env = make(task)
    assert value(env, f"locate({name!r}).color") == name.split()[0]


def test_it_tries_another_camera_unless_one_is_named(make):
    def build(scene, rng):
        scene.add(Cube("cube", 0.04, "red"), at=(0.42, 0))
        scene.add(Box("wall", (0.02, 0.2, 0.15), "gray"), at=(0.5, 0), yaw=0)

    env = make(task_of(build))
    assert value(env, "[(o := locate('red cube')).camera, o.position]") == [
        "wrist",
        pytest.approx([0.42, 0, 0.02], abs=0.003),
    ]
    assert "nothing that can be seen" in env.step("locate('red cube', 'front')")[0]["text"]
    assert "Did you mean" in env.step("locate('red cube', 'wirst')")[0]["text"]


def test_a_users_own_locate_wins(make, tmp_path):
    @primitive
    def locate(name: str) -> str:
        """Mine."""
        return f"my {name}"

    assert value(make(primitives=[locate]), "locate('cube')") == "my cube"
    (skills := tmp_path / "skills.py").write_text(
        'def locate(color):\n    """Mine."""\n    return next(o for o in find_objects() if o.color == color).color\n'
    )
    env = make(skills=skills)
    assert value(env, "locate('red')") == "red" and "locate(description" not in env.prompt


def test_a_pointing_model_can_answer_and_a_replay_does_not_ask_it(make, server, tmp_path):
    u, v = value(make(one_cube(), pixels="uv1000"), "project([0.5, 0, 0.03])")
    server.replies = [f"[{u:.0f}, {v:.0f}]", "NONE"]
    env = make(one_cube(), grounder=ModelGrounder(Model("eyes", server.url)), calibration_error=1)
    turns = [
        "move_to(locate('the toy').position + [0, 0, 0.2])",
        "locate('a cat')",
        "move_to(deproject(256, 300) + [0, 0, 0.2])",
    ]
    episode = play(env, Scripted(*turns), 0, tmp_path)
    assert [turn.error for turn in episode.turns] == [None, "ValueError", None]
    assert replay(tmp_path, task=one_cube()).matches and len(server.requests) == 2


@pytest.mark.slow
def test_a_detector_adds_names_to_parts_and_relations(make, tmp_path):
    pytest.importorskip("transformers")
    env = make(task_of(kitchen), grounder=ObjectDetector("google/owlvit-base-patch32"))
    handle = env.privileged_state()["red mug"].position + np.array([0.01, 0.057, 0])
    assert math.dist(value(env, 'locate("the left coffee mug\'s handle").position'), handle) < 0.013
    assert "nothing that can be seen fits" in env.step("locate('the elephant')")[0]["text"]
    episode = play(env, Scripted("move_to(locate('right coffee mug').position + [0, 0, 0.2])"), 0, tmp_path / "run")
    assert episode.turns[0].error is None and replay(tmp_path / "run", task=task_of(kitchen)).matches
    with pytest.raises(ModelSetupError, match="Cannot load the detector"):
        make(grounder=ObjectDetector(str(tmp_path))).step("locate('the toy')")


@pytest.mark.slow
def test_an_owlv2_model_gives_the_boxes_that_its_own_forward_pass_gives(tmp_path):
    transformers = pytest.importorskip("transformers")
    import torch

    from capgym.primitives.vision.object_detector import CLIP_DEVIATION, CLIP_MEAN

    layers = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Owlv2Config(
        text_config=layers, vision_config=layers | {"image_size": 64, "patch_size": 16}, projection_dim=32
    )
    torch.manual_seed(0)
    model = transformers.Owlv2ForObjectDetection(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    tokenizer = transformers.AutoTokenizer.from_pretrained("google/owlvit-base-patch32")
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    rgb = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    pixels = torch.tensor((rgb / np.float32(255) - CLIP_MEAN) / CLIP_DEVIATION).permute(2, 0, 1)[None]
    with torch.no_grad():
        expected = model(pixel_values=pixels, **tokenizer(["a photo of a mug"], return_tensors="pt"))
    boxes = ObjectDetector(str(tmp_path), threshold=1e-6).boxes(rgb, "mug")
    assert boxes[:, 4] == pytest.approx(expected.logits[0, :, 0].sigmoid().numpy(), abs=1e-4)
    assert (boxes[:, :2] + boxes[:, 2:4]) / 2 == pytest.approx(64 * expected.pred_boxes[0, :, :2].numpy(), abs=0.01)


@pytest.mark.slow
def test_sam_leaves_right_objects_as_they_are(make):
    pytest.importorskip("transformers")
    plain, with_sam = (make(task_of(kitchen), segmenter=segmenter) for segmenter in (None, SamSegmenter()))
    positions = "[o.position for o in find_objects()]"
    assert np.array(value(with_sam, positions)) == pytest.approx(np.array(value(plain, positions)), abs=0.002)


class ByColour:
    """A segmenter that outlines all that has the pixel's strongest channel."""

    questions = 0

    def mask(self, rgb, corners):
        self.questions += 1
        u, v = corners[0].astype(int)
        return (rgb.argmax(axis=2) == rgb[v, u].argmax()) & (np.ptp(rgb, axis=2) > rgb.max(axis=2) // 2)

    def settings(self):
        return {}


def test_a_segmenter_parts_two_things_that_were_taken_for_one_and_joins_the_halves_of_one(make):
    def build(scene, rng):
        scene.add(Cube("upper", 0.04, "red"), on=scene.add(Cube("lower", 0.08, "green"), at=(0.5, 0), yaw=0.5))

    lower, upper = sorted(Session(make(task_of(build)).robot).camera().segmentation().objects, key=lambda o: o.color)
    parted = refine_pieces(ByColour(), [lower.piece.joined([upper.piece])])
    assert sorted(map(len, parted)) == [len(upper.piece), len(lower.piece)]
    is_top = lower.region.normals[:, 2] > 0.9
    halves = [Piece(lower.piece.frame, lower.region.select(is_chosen)) for is_chosen in (~is_top, is_top)]
    assert sorted(map(len, refine_pieces(ByColour(), [*halves, upper.piece]))) == [len(upper.piece), len(lower.piece)]


def test_a_camera_stays_registered_with_a_segmenter(make):
    env = make(one_cube(), seed=3, segmenter=ByColour(), calibration_error=1)
    play_turn(env, "find_objects(); move_to([0.05, 0.55, 0.6])")
    assert value(env, "find_objects()[0].position") == pytest.approx([0.5, 0, 0.02], abs=0.002)


def test_a_replay_does_not_ask_the_segmenter(make, tmp_path):
    segmenter = ByColour()
    turns = ["move_to(find_objects()[0].position + [0, 0, 0.2])", "print(locate('red'))"]
    play(make(segmenter=segmenter, calibration_error=1), Scripted(*turns), 0, tmp_path)
    asked = segmenter.questions
    assert asked and replay(tmp_path).matches and segmenter.questions == asked
