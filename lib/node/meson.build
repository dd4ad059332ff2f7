subdir('directory')
