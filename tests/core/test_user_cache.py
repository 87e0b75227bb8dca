from pytest_tvm.core.user_cache import user_cache


def test_the_cache_is_in_the_home_folder_unless_xdg_names_another(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert user_cache() == tmp_path / ".cache" / "pytest-tvm"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "fast"))
    assert user_cache() == tmp_path / "fast" / "pytest-tvm"
