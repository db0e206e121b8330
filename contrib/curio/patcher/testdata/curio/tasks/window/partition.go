package window

func (t *WdPostTask) DoPartition(ctx, di, test any) {
	panic("made up")
}
