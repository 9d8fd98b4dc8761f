name: napari-saltation
display_name: Saltation
categories: [Segmentation, Measurement, IO]
contributions:
  commands:
    - id: napari-saltation.background
      title: Background
      python_name: napari_saltation.gui.widgets.grains.background:BackgroundWidget
    - id: napari-saltation.kernel
      title: Segmentation kernel
      python_name: napari_saltation.gui.widgets.grains.kernel:KernelWidget
    - id: napari-saltation.detect
      title: Detect grains
      python_name: napari_saltation.gui.widgets.grains.detect:DetectWidget
    - id: napari-saltation.train
      title: Train SVM
      python_name: napari_saltation.gui.widgets.grains.train:TrainWidget
    - id: napari-saltation.evaluate
      title: Evaluate detector
      python_name: napari_saltation.gui.widgets.grains.evaluate:EvaluateWidget
    - id: napari-saltation.trajectories
      title: Trajectories
      python_name: napari_saltation.gui.widgets.grains.trajectories:TrajectoriesWidget
    - id: napari-saltation.saltation
      title: Saltation analysis
      python_name: napari_saltation.gui.widgets.grains.saltation:SaltationWidget
    - id: napari-saltation.camshift
      title: Camshift tracking
      python_name: napari_saltation.gui.widgets.filaments.camshift:CamshiftWidget
    - id: napari-saltation.transport
      title: Transport analysis
      python_name: napari_saltation.gui.widgets.filaments.transport:TransportWidget
    - id: napari-saltation.study
      title: Study
      python_name: napari_saltation.gui.widgets.study:StudyWidget
    - id: napari-saltation.sand_sample
      title: Simulated wind-blown sand
      python_name: napari_saltation.gui.samples:sand
    - id: napari-saltation.axon_sample
      title: Simulated neurofilaments
      python_name: napari_saltation.gui.samples:neurofilaments
    - id: napari-saltation.read
      title: Open a movie, points or tracks
      python_name: napari_saltation.gui.reader:get_reader
    - id: napari-saltation.write_points
      title: Save points
      python_name: napari_saltation.gui.writer:write_points
    - id: napari-saltation.write_tracks
      title: Save tracks
      python_name: napari_saltation.gui.writer:write_tracks
    - id: napari-saltation.use_as_bed
      title: Use shape as the bed
      python_name: napari_saltation.gui.shapes:use_as_bed
    - id: napari-saltation.use_as_region
      title: Use shape as the region
      python_name: napari_saltation.gui.shapes:use_as_region
  readers:
    - command: napari-saltation.read
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.tf8", "*.stk", "*.nd2", "*.czi", "*.lif", "*.zarr", "*.h5", "*.hdf5", "*.hdf",
         "*.cine", "*.cihx", "*.cih", "*.mraw", "*.seq", "*.avi", "*.mp4", "*.mov", "*.m4v", "*.mkv",
         "*.csv", "*.parquet", "*.xml", "*.mdf", "*.roi", "*.zip"]
  writers:
    - command: napari-saltation.write_points
      display_name: All points, with their settings
      layer_types: [points]
      filename_extensions: [.csv, .parquet]
    - command: napari-saltation.write_tracks
      display_name: All tracks, with their settings
      layer_types: [tracks]
      filename_extensions: [.csv, .parquet, .geff]
  widgets:
    - command: napari-saltation.background
      display_name: Background
      tabify: true
    - command: napari-saltation.kernel
      display_name: Segmentation kernel
      tabify: true
    - command: napari-saltation.detect
      display_name: Detect grains
      tabify: true
    - command: napari-saltation.train
      display_name: Train SVM
      tabify: true
    - command: napari-saltation.evaluate
      display_name: Evaluate detector
      tabify: true
    - command: napari-saltation.trajectories
      display_name: Trajectories
      tabify: true
    - command: napari-saltation.saltation
      display_name: Saltation analysis
      tabify: true
    - command: napari-saltation.camshift
      display_name: Camshift tracking
      tabify: true
    - command: napari-saltation.transport
      display_name: Transport analysis
      tabify: true
    - command: napari-saltation.study
      display_name: Study
      tabify: true
  menus:
    napari/layers/segment:
      - command: napari-saltation.background
      - command: napari-saltation.kernel
      - command: napari-saltation.detect
      - command: napari-saltation.use_as_bed
      - command: napari-saltation.use_as_region
    napari/layers/classify:
      - command: napari-saltation.train
      - command: napari-saltation.evaluate
    napari/layers/track:
      - command: napari-saltation.trajectories
      - command: napari-saltation.saltation
      - command: napari-saltation.camshift
      - command: napari-saltation.transport
  sample_data:
    - command: napari-saltation.sand_sample
      key: sand
      display_name: Simulated wind-blown sand
    - command: napari-saltation.axon_sample
      key: neurofilaments
      display_name: Simulated neurofilaments
