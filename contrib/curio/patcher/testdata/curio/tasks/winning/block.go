package winning

func (t *WinPostTask) Do(ctx, taskID, base any) (bool, error) {
	t.api.MinerGetBaseInfo()
	{
		t.api.MinerCreateBlock()
	}
	{
		json.Marshal()
		print("recorded")
	}
	panic("made up")
}

func (t *WinPostTask) generateWinningPost(ctx any) {
	panic("made up")
}
