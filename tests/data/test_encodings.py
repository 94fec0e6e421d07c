"""Tables as each country's Excel saves them."""

import keras
import pytest

import keras_lipconv as klc
from keras_lipconv.data import load
from tests.image_files import class_folders


def table_with(root, names, encoding):
    rows = [f"{row},{row % 7},{names[row % len(names)]}" for row in range(20)]
    (root / "a.csv").write_text("\n".join(["mass,price,label", *rows]), encoding)
    return root / "a.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_needs_no_argument(tmp_path, encoding):
    names = ("café", "кошка", "猫")
    assert load(table_with(tmp_path, names, encoding)).class_names == names


@pytest.mark.parametrize(
    "names",
    [
        ("été", "éléphant", "sac à dos", "œuf", "créée"),
        ("Größe", "Öl", "Käse"),
        ("maçã", "coração", "¿qué?", "niño"),
        ("pää", "hääyö", "rødgrød", "þýðing"),
        ("a", "z", "å", "ö"),
        ("5 µm", "20 °C", "€5", "£10", "m³", "½ l", "«oui»"),
        ("€", "$", "£"),
    ],
)
def test_western_labels_need_no_argument(tmp_path, names):
    assert set(load(table_with(tmp_path, names, "cp1252")).class_names) == set(names)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ("кошка", "собака", "эму")),
        ("cp1251", ("да", "нет")),
        ("cp1251", ("тип 1", "тип 2")),
        ("cp1251", ("other", "кот")),
        ("cp1251", ("Б", "Г", "Д")),
        ("cp1253", ("γάτα", "σκύλος")),
        ("cp1255", ("חתול", "כלב")),
        ("cp1256", ("قطة", "كلب")),
        ("shift_jis", ("犬", "猫", "鳥")),
        ("shift_jis", ("ねこ", "ハチ", "あめ")),
        ("gbk", ("狗", "猫", "鸟")),
        ("euc_kr", ("개", "고양이")),
        ("cp1250", ("koń", "kot", "żółw")),
        ("cp1250", ("biały", "czarny")),
        ("cp1250", ("labuť", "pes")),
    ],
)
def test_other_labels_are_refused_until_their_encoding_is_given(tmp_path, encoding, names):
    path = table_with(tmp_path, names, encoding)
    with pytest.raises(ValueError, match="`encoding`"):
        load(path)
    assert set(load(path, encoding=encoding).class_names) == set(names)


def test_predict_does_not_ask_for_an_argument_that_it_lacks(tmp_path):
    inputs = keras.Input((2,), name="features")
    model = keras.Model(inputs, keras.layers.Dense(2)(inputs))
    with pytest.raises(ValueError, match=r"Save it as UTF-8\.$"):
        klc.predict(model, table_with(tmp_path, ("labuť", "pes"), "cp1250"))


@pytest.mark.parametrize("label", ["żółw", "labuť"])
def test_a_table_in_another_encoding_still_protects_its_test_images(tmp_path, label):
    class_folders(tmp_path)
    (tmp_path / "test.csv").write_text(f"file,label\ncat/0.png,{label}\ndog/0.png,pes\n", "cp1250")
    with pytest.raises(ValueError, match=r"seems to mark test images.*`encoding`"):
        load(tmp_path)
