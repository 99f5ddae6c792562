from npuport.porting.int8.sensitivity import measure_losses


def test_with_little_work_only_the_worst_group_is_measured_site_by_site():
    assert measure_losses(range(12), sum, 0) == {site: site for site in range(12)}
    assert measure_losses(range(12), sum, 0, most=6) == {site: 2.5 if site < 6 else site for site in range(12)}
