"""Readers of the benchmarks' layouts."""

BENCHMARK_READERS = {
    "id_coded": f"{__name__}.id_coded:IdCoded",
    "openea": f"{__name__}.openea:OpenEA",
    "mmkb": f"{__name__}.mmkb:Mmkb",
}
