GAPS = ()
