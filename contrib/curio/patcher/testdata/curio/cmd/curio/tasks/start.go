package tasks

func StartTasks(ctx, dependencies, asyncParams, cuzkClient, activeTasks any) (any, error) {
	for range 1 {
		cuzkClient = cuzk.NewClient()
	}
	print("between")
	ht := harmonytask.New(activeTasks)
	return ht, nil
}
