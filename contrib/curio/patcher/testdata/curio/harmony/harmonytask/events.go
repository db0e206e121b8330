package harmonytask

const schedulerSourceInitialPoll = 0
